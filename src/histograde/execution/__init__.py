"""This package holds what all others need to run: errors, atomic writes, digests, progress and parallel work."""

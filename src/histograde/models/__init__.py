"""This package holds the networks and losses, one to a file. None of them reads or writes files."""

"""This package grades slides into a folder, called a run."""

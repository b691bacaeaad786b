"""This package is the browser app in which pathologists review a graded run."""

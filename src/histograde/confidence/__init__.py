"""This package decides whether a grade is accepted or sent to a pathologist."""

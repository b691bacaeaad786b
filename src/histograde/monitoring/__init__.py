"""This package checks, week by week, whether a grader in service still works."""

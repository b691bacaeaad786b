"""This package holds the saved grader, and the one path from a bag to a grade."""

"""Grades histopathology slides, and says when a pathologist should look."""

"""This package reads what is known about the slides, from tables and annotations, and splits patients into folds."""

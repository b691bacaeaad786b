"""What is known about the slides: label tables, and folds of whole patients."""

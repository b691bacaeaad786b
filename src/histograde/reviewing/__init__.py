"""The browser app in which pathologists review a graded run."""

"""Training of tile classifiers, and of the rule by which their tiles vote."""

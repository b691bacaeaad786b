"""Training of heads that grade a bag of frozen features."""

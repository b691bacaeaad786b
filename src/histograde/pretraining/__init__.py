"""SimCLR pre-training of an encoder on unlabelled tiles."""

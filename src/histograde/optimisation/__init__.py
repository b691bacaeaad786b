"""What all network training shares: the epoch loop, checkpoints, augmentation and the tile store."""

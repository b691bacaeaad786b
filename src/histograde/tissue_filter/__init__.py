"""Training of the U-Net that marks the tissue of interest."""

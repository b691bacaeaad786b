"""Tiles to vectors: which network, with which weights, and how it is run."""

"""This package reads regions marked as outlines or as a mask, and measures how much of each tile they cover."""

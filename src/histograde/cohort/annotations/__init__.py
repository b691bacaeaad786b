"""Regions that a pathologist marked, as outlines or as a mask, and how much of each tile they cover."""

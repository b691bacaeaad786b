"""Grading scales: ordered grades, their spellings, the cost of each mistake, and the tile classes."""

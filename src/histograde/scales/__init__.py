"""This package defines grading scales: their grades, spellings, tile classes, and the cost of each mistake."""

"""Find the tissue, and leave out ink and blur."""

"""Open a slide, find its tissue, lay tiles on it and read them fast."""

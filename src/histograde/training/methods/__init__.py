"""The table of training methods, and how the methods on bags are fitted."""

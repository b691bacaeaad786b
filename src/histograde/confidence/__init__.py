"""When a grade may be trusted."""

"""Fitting graders: one loop, the methods, and the choice among them."""

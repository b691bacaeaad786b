"""Metrics, their intervals from a bootstrap of patients, and agreement among raters."""

"""This package computes metrics, their intervals, and agreement between raters."""

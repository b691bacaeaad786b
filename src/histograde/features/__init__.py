"""This package turns slides into bags of tile features, and stores and caches them."""

"""This package finds, identifies and runs the networks that turn tiles into vectors."""

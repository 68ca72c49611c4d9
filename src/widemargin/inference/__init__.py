"""Applying a fitted model to a file."""

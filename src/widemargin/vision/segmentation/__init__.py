"""Labelling every pixel by its colour."""

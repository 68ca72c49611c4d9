"""Labelling every pixel, by its colour or by what lies around it."""

"""Scores, curves, importance and mistakes of a fitted model, as numbers."""

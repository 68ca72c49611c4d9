"""Data files to arrays, and back."""

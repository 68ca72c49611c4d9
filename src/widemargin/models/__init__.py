"""Estimators: each validates its input, poses a problem and keeps the result."""

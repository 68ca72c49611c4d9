"""Regularised risk minimisation over linear functions."""

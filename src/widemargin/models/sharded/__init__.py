"""Fitting on rows that are not in memory."""

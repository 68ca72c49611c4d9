"""Labelled images to the rows that are tuned on: which descriptors, and computing them once."""

"""Optimisation algorithms: arrays in, a `Solution` out."""

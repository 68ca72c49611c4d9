"""Gaussian mixtures: the value in `model.py`, and expectation-maximisation in `em.py`."""

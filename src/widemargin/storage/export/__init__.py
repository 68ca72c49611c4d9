"""Fitted models in other programs' formats. `parts.py` says what a model computes, for all."""

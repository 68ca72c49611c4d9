"""Kernel models in the span of a few rows, solved as linear models on features made as needed."""

"""Kernel models that keep every training row: ridge, principal components and neighbours."""

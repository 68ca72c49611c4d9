"""Splits a fitted model's predictions among the columns that it was given."""

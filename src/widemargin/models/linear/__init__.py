"""The linear estimators."""

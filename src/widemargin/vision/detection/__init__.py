"""Finding objects with a sliding window."""

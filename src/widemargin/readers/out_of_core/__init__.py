"""Data that is in several files, or is too large for the memory."""

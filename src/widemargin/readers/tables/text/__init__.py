"""Delimited text: bytes to lines, and lines to cells."""

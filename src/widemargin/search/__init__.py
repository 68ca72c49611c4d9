"""Cross-validated search that shares work between its fits."""

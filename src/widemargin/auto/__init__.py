"""`widemargin train` as estimators."""

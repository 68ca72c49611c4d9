"""The block solver: one quadratic program behind every kernel SVM."""

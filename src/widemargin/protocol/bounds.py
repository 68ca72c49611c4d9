"""Bounds on a problem's size. Nothing is imported here, so that svm-predict can afford it."""

MAX_CLASSES = 5000

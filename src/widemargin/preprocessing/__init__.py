"""The steps in front of an estimator, which turn a table, images or a matrix into features."""

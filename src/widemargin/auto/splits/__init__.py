"""How rows are split into folds, so that a score is one that new data will get."""

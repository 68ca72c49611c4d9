"""From probabilities to decisions: costs of mistakes, and class frequencies that have changed."""

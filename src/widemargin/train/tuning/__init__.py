"""The search among candidates and their hyperparameters."""

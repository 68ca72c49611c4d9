"""From a data file to a trained pipeline, and from there to predictions and scores."""

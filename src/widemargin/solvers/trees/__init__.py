"""One tree grower on binned features, and the ensembles that are built on it."""

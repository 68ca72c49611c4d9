"""Words, last: a run's summary, a model's description, and the HTML page (the `plot` extra)."""

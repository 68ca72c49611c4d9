"""From labelled data and options to a fitted pipeline. `training.py` has the order of the steps."""

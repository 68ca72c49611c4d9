"""Transformers from an image to a row of features, and the compiled loops behind them."""

"""From a short list of settings to a blend, or to the best one of them."""

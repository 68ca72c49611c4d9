"""Decision trees, and the forests and boosted sums of them."""

"""From images to a matrix: which descriptors suit them, and computing those."""

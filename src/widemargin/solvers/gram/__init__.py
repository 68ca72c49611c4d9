"""Linear algebra on a whole Gram matrix: ridge systems, leave-one-out and eigenvectors."""

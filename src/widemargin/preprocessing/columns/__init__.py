"""From a table's raw columns to a matrix: what each column is, and how each kind is encoded."""

"""Linear problems whose rows are never in one place: only sums over them are."""

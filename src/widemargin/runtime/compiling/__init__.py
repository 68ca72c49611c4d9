"""What makes compiled loops start quickly: their cache, and the processes that fill it."""

"""What is settled before any tuning: how the rows are split, and the candidates."""

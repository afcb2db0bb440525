"""Two-player zero-sum matrix games. The row player maximises."""

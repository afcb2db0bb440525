"""PyTorch modules as the players of a min-max problem."""

"""`dolmpi.Optimizer`: a network of agents in the user's own training loop."""

"""Constraint sets and proximal terms. An algorithm applies them after it combines."""

from dolmpi.sets.kinds import L1, Ball, Box, ConstraintSet, PerAgent, Prox, Simplex, as_set

__all__ = ["L1", "Ball", "Box", "ConstraintSet", "PerAgent", "Prox", "Simplex", "as_set"]

"""Encoding tables as features, and splitting their rows among agents."""

"""Turns one step of an algorithm into calls on fixed buffers, and runs those without Python."""

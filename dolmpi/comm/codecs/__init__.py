"""Codecs: rows of numbers to short messages, and back."""

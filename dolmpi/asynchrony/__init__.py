"""Runs in which a slow gradient or a late message holds nobody up."""

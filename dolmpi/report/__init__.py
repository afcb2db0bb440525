"""Plots and the HTML page."""

SWEEP_MANIFEST = "sweep.json"  # marks the folder of a sweep

"""The one loop, its monitor, and what a run leaves behind."""

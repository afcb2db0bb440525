"""The parts of a sweep: its grid, its cells, the ranks that run them, and its folder."""

"""Everything that determines a run, and its form as a file."""

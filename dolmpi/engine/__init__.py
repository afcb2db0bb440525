"""Records one step of an algorithm as a list of operations, and runs that list again and again."""

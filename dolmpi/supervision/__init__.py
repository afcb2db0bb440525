"""Starting ranks and keeping them safe: launchers, signals, stalls, restarts and SLURM."""

"""conda-forge: its channel, its locks, and installing from it with no conda."""

"""Old projects, set up and then run."""

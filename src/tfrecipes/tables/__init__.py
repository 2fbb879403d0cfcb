"""Facts about releases, names, CPUs and GPUs: stored data, and ways to look it up."""

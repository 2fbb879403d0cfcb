"""Real installs: every release, every locked Python, and the repair of broken ones."""

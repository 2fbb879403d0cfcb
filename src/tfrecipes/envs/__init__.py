"""Environments: their records, their installs, and what is the user's in them."""

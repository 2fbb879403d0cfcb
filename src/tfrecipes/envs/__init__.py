"""Environments: their records, their installs, and the user's changes to them."""

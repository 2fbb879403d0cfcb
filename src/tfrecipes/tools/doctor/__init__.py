"""Checks a machine or an environment, and repairs the environment."""

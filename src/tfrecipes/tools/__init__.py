"""The tasks that inspect or measure, and that make no environment."""

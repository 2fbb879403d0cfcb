"""Making hashed locks, checking them, and resolving those that are not shipped."""

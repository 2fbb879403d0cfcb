"""Reading a project's code: its files, their imports and the names that they use."""

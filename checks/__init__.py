"""Long proofs, in a folder for each subject. Each has a Nox session, which runs it as a module."""

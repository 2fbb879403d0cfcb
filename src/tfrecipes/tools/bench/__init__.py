"""Speed: `bench`, `tune`, `exec --fast`, and their reports."""

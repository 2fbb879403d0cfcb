"""Detecting this machine, reading the file of another, and finding Pythons."""

"""Locking and installing conda-forge packages, without conda itself."""

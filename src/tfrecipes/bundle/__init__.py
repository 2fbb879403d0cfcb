"""Bundles: folders from which an install runs with no network."""

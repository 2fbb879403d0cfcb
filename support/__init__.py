"""Servers, stand-ins and helpers for tests/ and checks/, which do not import each other."""

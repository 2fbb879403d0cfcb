"""Findings that are computed from the tables, where the catalogue can only match phrases.

Each module here has `KINDS`, the kinds that it can give, and `answers(log, situation)`.
"""

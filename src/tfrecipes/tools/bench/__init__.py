"""Measuring and tuning: `bench`, `tune`, their reports, and the jobs of `enable-xla`."""

"""How running work tells the user what it is doing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


class Reporter:
    """Receives progress. This one shows nothing; the command line has one that does."""

    @contextmanager
    def step(self, name: str, summary: str) -> Iterator[None]:
        """Mark a timed piece of work."""
        yield

    def status(self, text: str) -> None:
        """Say what the current step is doing now. The next status replaces it."""

    def progress(self, done: float, total: float) -> None:
        """Say how far the current step has come."""

    def note(self, text: str) -> None:
        """Say something that stays on the screen."""

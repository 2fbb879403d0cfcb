"""What is passed to all running work: where it reports progress, its log, and the mirror."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tfrecipes.system.home import new_log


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


@dataclass(frozen=True)
class WorkContext:
    reporter: Reporter = field(default_factory=Reporter)
    #: The output of every command is appended here.
    log: Path = Path(os.devnull)
    #: A base URL or a folder that is tried, by file name, before each download's own URL.
    mirror: str = ""

    @classmethod
    def for_task(cls, name: str, reporter: Reporter, mirror: str = "") -> WorkContext:
        """Return a context with a new log, named after the task."""
        return cls(reporter, new_log(name), mirror)


#: This context shows nothing and keeps no log.
QUIET = WorkContext()

"""The context that all work receives: its reporter, its log and its download mirror."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from tfrecipes.system.home import new_log
from tfrecipes.system.reporter import Reporter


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

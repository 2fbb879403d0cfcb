"""Progress on standard error: one live line on a terminal, plain lines anywhere else."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tfrecipes.cli.advice import as_typed
from tfrecipes.cli.command import Verbatim
from tfrecipes.system.credentials import redact
from tfrecipes.system.work_context import Reporter

if TYPE_CHECKING:
    from rich.progress import Progress

#: Colour codes, and control characters other than tab and newline.
_CONTROL = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
#: How often a long step shows a sign of life where there is no live line.
_HEARTBEAT_SECONDS = 30


def printable(text: str) -> str:
    """Return the text without credentials or terminal control codes."""
    return redact(_CONTROL.sub("", text))


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{seconds:.1f} s" if minutes == 0 else f"{minutes} min {rest} s"


class Terminal(Reporter):
    """Shows each step, its elapsed time and its progress."""

    def __init__(self) -> None:
        self._live: Progress | None = None
        self._depth = 0
        self._last_sign = time.monotonic()

    @contextmanager
    def step(self, name: str, summary: str) -> Iterator[None]:
        indent = "  " * self._depth
        say(f"{indent}==> {name}: {summary}")
        start = self._last_sign = time.monotonic()
        outcome = "stopped after"
        self._depth += 1
        try:
            with self._live_line():
                yield
            outcome = "done in"
        finally:
            self._depth -= 1
            say(f"{indent}    {outcome} {duration(time.monotonic() - start)}")

    def status(self, text: str) -> None:
        if self._live:
            self._live.update(self._live.task_ids[0], description=printable(text).strip())
        elif time.monotonic() - self._last_sign > _HEARTBEAT_SECONDS:
            self.note(Verbatim(text.strip()[:160]))

    def progress(self, done: float, total: float) -> None:
        if self._live and total:
            self._live.update(self._live.task_ids[0], completed=done, total=total)

    def note(self, text: str) -> None:
        self._last_sign = time.monotonic()
        say(f"    {as_typed(text)}")

    @contextmanager
    def _live_line(self) -> Iterator[None]:
        if self._live or not sys.stderr.isatty():
            yield
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
        from rich.table import Column

        rest = Column(no_wrap=True, overflow="ellipsis", ratio=1)
        self._live = Progress(
            TextColumn("   "),
            TimeElapsedColumn(),
            BarColumn(bar_width=20),
            TextColumn("{task.description}", style="dim", markup=False, table_column=rest),
            console=Console(file=sys.stderr, soft_wrap=True),
            transient=True,
            expand=True,
            refresh_per_second=4,
            redirect_stdout=False,
        )
        self._live.add_task("", total=None)
        try:
            with self._live:
                yield
        finally:
            self._live = None

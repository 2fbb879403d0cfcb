"""Finding what was changed by hand in a work folder, while no run was using it."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

#: This file's modification time is the last moment at which a run was using the folder.
_LEFT = ".left"
_BEAT_SECONDS = 0.2


@contextmanager
def using(work: Path) -> Iterator[None]:
    """Keep touching the folder's marker file, so that its time is right even after a kill."""
    done = threading.Event()

    def mark() -> None:
        with suppress(OSError):
            (work / _LEFT).touch()

    def beat() -> None:
        while not done.wait(_BEAT_SECONDS):
            mark()

    mark()
    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        done.set()
        mark()


def is_marked(work: Path) -> bool:
    return (work / _LEFT).is_file()


def changed_by_hand(work: Path) -> list[str]:
    """Return the files added or edited since the last run, by their paths relative to `work`."""
    if not is_marked(work):
        return []
    left, found = (work / _LEFT).stat().st_mtime_ns, []
    for folder, folders, names in os.walk(work):
        folders[:] = [name for name in folders if name != "__pycache__"]
        # `clean --plan` reads this folder while a build may be deleting files in it.
        try:
            has_new_entries = os.stat(folder).st_mtime_ns > left
        except FileNotFoundError:
            continue
        for path in (Path(folder, name) for name in names):
            try:
                status = path.lstat()
            except FileNotFoundError:
                continue
            # A file that was moved in keeps its time. Bazel dates its own files years ahead.
            if status.st_ctime_ns > left and (status.st_mtime_ns > left or has_new_entries):
                found.append(str(path.relative_to(work)))
    return sorted(found)

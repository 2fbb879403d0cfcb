"""Where builds run, and which files there the user has changed.

Bazel, and the shell scripts of TensorFlow and its dependencies, fail in a path that holds a space,
a quote or a letter outside ASCII. They resolve links, so the real path must be plain. The default
home on macOS, under `Application Support`, is not.
"""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tfrecipes.model import BadInput
from tfrecipes.system.home import TAG, folder, home
from tfrecipes.system.storage import key_of

#: This file's modification time is the last moment at which a run was using the folder.
_LEFT = ".left"
_BEAT_SECONDS = 0.2


def work_root(*, create: bool = True) -> Path:
    """Return the parent of the `WORK` folders: in the home, unless its path is not plain."""
    if sys.platform == "win32" or _plain(home()):  # Nothing is compiled on Windows.
        return folder("work") if create else home() / "work"
    caches = Path(os.path.realpath(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"))
    parent = caches / "tfrecipes-work"
    if not _plain(parent):
        parent = Path(os.path.realpath("/var/tmp")) / f"tfrecipes-work-{os.getuid()}"
    if os.path.lexists(parent) and parent.lstat().st_uid != os.getuid():
        raise BadInput(
            f"{parent} belongs to another user.",
            "Set TFRECIPES_HOME to a path of ASCII letters and digits, without spaces.",
        )
    root = parent / key_of(str(home()))
    if create:
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        root.mkdir(exist_ok=True)
        (root / TAG).touch()
    return root


def _plain(path: Path) -> bool:
    return re.fullmatch(r"[A-Za-z0-9_./+-]+", str(path)) is not None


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
    left = (work / _LEFT).stat().st_mtime_ns
    found = []
    for parent, folders, names in os.walk(work):
        folders[:] = [name for name in folders if name != "__pycache__"]
        # `clean --plan` reads this folder while a build may be deleting files in it.
        try:
            has_new_entries = os.stat(parent).st_mtime_ns > left
        except FileNotFoundError:
            continue
        for name in names:
            path = Path(parent, name)
            try:
                status = path.lstat()
            except FileNotFoundError:
                continue
            # A file that was moved in keeps its time. Bazel dates its own files years ahead.
            if status.st_ctime_ns > left and (status.st_mtime_ns > left or has_new_entries):
                found.append(str(path.relative_to(work)))
    return sorted(found)

"""Telling whether a piece of work must be done again.

A stamp is a small file that says from which inputs the work was last done. A snapshot says what
state its files were left in.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tfrecipes.system.storage import file_sha256, read_json, write_json


class Stamp:
    """The stamp at `path`, for work whose inputs are now `inputs`, usually one `key_of`.

    A stamp that is missing or damaged matches nothing, so the work is done again.
    """

    def __init__(self, path: Path, **inputs: str) -> None:
        self._path = path
        self._inputs = inputs

    def get(self, name: str) -> Any:
        """Return a stored value, or None if the stamp is for other inputs."""
        stored = read_json(self._path)
        if any(stored.get(key) != value for key, value in self._inputs.items()):
            return None
        return stored.get(name)

    def matches(self, **results: str) -> bool:
        """Return whether the work was done from these inputs, and had these results."""
        return all(self.get(name) == value for name, value in {**self._inputs, **results}.items())

    def wheel_in(self, folder: Path) -> Path | None:
        """Return the wheel in `folder` that has the stored `sha256`."""
        sha256 = self.get("sha256")
        if not sha256:
            return None
        for wheel in folder.glob("*.whl"):
            if file_sha256(wheel) == sha256:
                return wheel
        return None

    def clear(self) -> None:
        """Call this before changing the results, so that interrupted work never looks done."""
        self._path.unlink(missing_ok=True)

    def write(self, **results: object) -> None:
        write_json(self._path, {**self._inputs, **results})


def snapshot(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """Return each named file's size and modification time, which an edit changes, for JSON."""
    states = {}
    for name in names:
        try:
            status = os.lstat(f"{folder}/{name}")
        except (OSError, ValueError):
            states[name] = "gone"
        else:
            states[name] = f"{status.st_size} {status.st_mtime_ns}"
    return states


def unchanged(folder: Path, stored: object) -> bool:
    """Return whether the files still match a stored snapshot. Added files do not count."""
    return isinstance(stored, dict) and bool(stored) and stored == snapshot(folder, stored)

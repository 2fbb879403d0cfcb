"""Telling, without reading them, whether the files in a folder are as we left them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path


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

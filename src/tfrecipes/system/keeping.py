"""Keeping the user's files when the tool must delete or replace what holds them."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from tfrecipes.model import BadInput
from tfrecipes.system.home import cache, home, run_name
from tfrecipes.system.storage import file_sha256, write_atomically


def kept_folder(label: str) -> Path:
    """Return a new path under `kept/`, where nothing is ever deleted."""
    return home() / "kept" / run_name(label)


def set_aside(root: Path, names: Iterable[str], folder: Path, *, move: bool) -> None:
    """Move or copy these paths from under `root` to the same places under `folder`."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if move:
            shutil.move(root / name, folder / name)
        else:
            shutil.copy2(root / name, folder / name, follow_symlinks=False)


def check_output(path: Path, flag: str) -> None:
    """Refuse an unwritable output file now, rather than after minutes of work."""
    path = Path(os.path.realpath(path))
    is_replaceable = os.path.isfile(path) and os.access(path, os.R_OK | os.W_OK)
    if os.path.exists(path) and not is_replaceable:
        raise BadInput(f"{flag} cannot replace {path}.", "Name a new file.")
    folder = next(parent for parent in path.parents if os.path.lexists(parent))
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise BadInput(
            f"{flag} cannot be written in {folder}: {error.strerror}.", "Choose another folder."
        ) from error


def write_output(path: Path, content: bytes) -> list[str]:
    """Write a file for the user, and back up the old one unless it is our own unedited output.

    Return notes to show to the user.
    """
    path = Path(os.path.realpath(path))
    # This folder has an empty file for each output that the tool wrote, named after its hash.
    written = cache("written")
    (written / hashlib.sha256(content).hexdigest()).touch()
    notes = []
    if path.is_file() and not (written / file_sha256(path)).exists():
        copy = _backup_path(path)
        shutil.copy2(path, copy)
        notes.append(f"The file that was at {path} is kept as {copy}")
    write_atomically(path, content)
    return notes


def _backup_path(path: Path) -> Path:
    """Return the first of `NAME.bak`, `NAME.bak1` and so on that is free."""
    backup = path.with_name(f"{path.name}.bak")
    number = 0
    while os.path.lexists(backup):
        number += 1
        backup = path.with_name(f"{path.name}.bak{number}")
    return backup

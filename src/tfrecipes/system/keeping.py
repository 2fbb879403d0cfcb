"""Keeping the user's files when the tool must delete or replace what holds them."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable
from itertools import count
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
    if os.path.exists(path) and not (os.path.isfile(path) and os.access(path, os.R_OK | os.W_OK)):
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
    path, written, notes = Path(os.path.realpath(path)), cache("written"), []
    (written / hashlib.sha256(content).hexdigest()).touch()
    if path.is_file() and not (written / file_sha256(path)).exists():
        names = (f"{path.name}.bak{number or ''}" for number in count())
        copy = next(each for each in map(path.with_name, names) if not os.path.lexists(each))
        shutil.copy2(path, copy)
        notes.append(f"The file that was at {path} is kept as {copy}")
    write_atomically(path, content)
    return notes

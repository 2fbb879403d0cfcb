"""Files that the tool stores: written whole or not at all, and guarded against a second run."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tfrecipes.model import BadInput
from tfrecipes.system import native
from tfrecipes.system.home import folder, home

#: The version of every stored JSON file.
FORMAT = 1


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace `path`, so that a reader or a crash sees the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:100]}.{os.urandom(4).hex()}.partial")
    try:
        data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, data: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps({"format": FORMAT, **data}, indent=2) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Read a stored file. A missing or damaged one reads as empty, so its work is done again."""
    try:
        data = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    if not isinstance(data, dict) or not isinstance(data.get("format"), int):
        return {}
    if data["format"] > FORMAT:
        raise BadInput(f"{path} was written by a newer tfrecipes.", "Upgrade tfrecipes.")
    return data


def delete(path: Path) -> None:
    """Delete a file, a link or a folder, without following any link."""
    path = Path(native.of_any_length(path))
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    for parent, names, _ in os.walk(path):  # Bazel makes its output folders read-only.
        for name in names:
            child = Path(parent, name)
            if not child.is_symlink() and not os.access(child, os.R_OK | os.W_OK | os.X_OK):
                child.chmod(stat.S_IRWXU)
    shutil.rmtree(path)


def file_sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with open(native.of_any_length(path), "rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def key_of(*inputs: object) -> str:
    """Return a short hash of the inputs, which is the same in every run."""
    text = json.dumps(inputs, sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@contextmanager
def exclusive(subject: Path | str, waiting: Callable[[str], None] | None = None) -> Iterator[None]:
    """Lock `subject` against other runs. The system releases the lock if this process dies."""
    import filelock

    lock = filelock.FileLock(folder("locks") / key_of(str(subject)), is_singleton=True)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        if waiting:
            waiting(f"Waiting for another run that is using {subject}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def using_home(waiting: Callable[[str], None], *, alone: bool = False) -> Iterator[None]:
    """Take a shared lock on the home, or with `alone` the exclusive lock that `clean` needs."""
    with (folder("locks") / "home").open("a") as lock:
        try:
            native.lock(lock.fileno(), shared=not alone, wait=False)
        except BlockingIOError:
            waiting("Waiting for another run to end")
            native.lock(lock.fileno(), shared=not alone)
        yield


def is_home_busy() -> bool:
    """Return whether another run is using the home. This writes nothing."""
    try:
        with (home() / "locks" / "home").open("rb") as lock:
            native.lock(lock.fileno(), wait=False)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False

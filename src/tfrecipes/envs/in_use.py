"""Keeping an environment as it is while a command runs in it.

Each command holds a shared lock, and whatever deletes or refills the environment needs the
exclusive one. Neither waits for the other to end, since a training run may take days.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.records import CONDA_MARK, Record
from tfrecipes.model import BadInput
from tfrecipes.system import native

#: The reason that is given for leaving an environment alone.
RUNNING = "a command is running in it"

#: The lock is on the first of these files that exists. They stay for an environment's whole life,
#: so nothing has to be written, and runs with another home see the lock too.
_LOCK_FILES = ("pyvenv.cfg", CONDA_MARK, "conda-meta/history")
#: Another run that only asks whether the lock is free holds it for a moment, so try a few times.
_TRIES = 10
_PAUSE_SECONDS = 0.02


@contextmanager
def running_in(*prefixes: Prefix) -> Iterator[None]:
    """Keep other runs from deleting or refilling these environments."""
    with ExitStack() as locks:
        for prefix in prefixes:
            is_locked = locks.enter_context(_lock(prefix.path, shared=True))
            # `clean` may have begun since the environment was looked up.
            is_going = Record.read(prefix.path).is_discarded or not prefix.exists
            if is_going or not is_locked:
                raise BadInput(
                    f"Another run is changing or deleting {prefix.name or prefix.path}.",
                    "Try again when it has ended.",
                )
        yield


@contextmanager
def changing(prefix: Prefix) -> Iterator[None]:
    """Keep commands from starting in the environment. Refuse if one is running already."""
    with _lock(prefix.path, shared=False) as is_locked:
        if not is_locked:
            raise refusal(prefix)
        yield


def is_running(path: Path) -> bool:
    """Return whether a command is running in the environment at this path."""
    with _lock(path, shared=False) as is_locked:
        return not is_locked


def refusal(prefix: Prefix) -> BadInput:
    return BadInput(
        f"The environment {prefix.name or prefix.path} is in use and was left alone: {RUNNING}.",
        "Try again when that command has ended.",
    )


@contextmanager
def _lock(environment: Path, *, shared: bool) -> Iterator[bool]:
    """Lock an environment for the block. Yield False if another process stands in the way."""
    descriptor = _open_lock_file(environment, shared=shared)
    if descriptor is None:
        yield True
        return
    try:
        # The command inherits the lock, so that it lasts if only the tool is killed.
        os.set_inheritable(descriptor, shared)
        yield _try_lock(descriptor, shared=shared)
    finally:
        os.close(descriptor)


def _open_lock_file(environment: Path, *, shared: bool) -> int | None:
    """Return the open file, or None if the environment has none, as a half-made one may not."""
    modes = [os.O_RDONLY]
    if not shared:
        # NFS grants an exclusive lock only on a file that is open for writing.
        modes.insert(0, os.O_RDWR)
    for name in _LOCK_FILES:
        for mode in modes:
            try:
                return os.open(environment / name, mode)
            except OSError:
                continue
    return None


def _try_lock(descriptor: int, *, shared: bool) -> bool:
    for _ in range(_TRIES):
        try:
            native.lock(descriptor, shared=shared, wait=False)
        except BlockingIOError:
            time.sleep(_PAUSE_SECONDS)
            continue
        except OSError:
            pass  # This file system has no locks, which is no reason to refuse the work.
        return True
    return False

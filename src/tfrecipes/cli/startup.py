"""Starting quickly."""

from __future__ import annotations

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def loading() -> Iterator[None]:
    """What is made in here lives until exit, so the garbage collector need never walk it."""
    atexit.register(gc.freeze)  # Nor need it walk the rest on the way out.
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()

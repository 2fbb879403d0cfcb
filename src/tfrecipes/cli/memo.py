"""Facts about the tool's own tasks, kept between runs so that few of them need loading.

Like bytecode, they lie in `__pycache__`, and are dropped as soon as any source file changes.
"""

from __future__ import annotations

import importlib.util
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from tfrecipes.runtime.home import PACKAGE
from tfrecipes.runtime.storage import FORMAT, key_of, write_atomically

_Fact = TypeVar("_Fact")


class Memo:
    """Values that JSON can hold, and that follow from the files under `sources` alone."""

    def __init__(self, file: Path, sources: Iterable[Path]) -> None:
        self._file = file
        self._stamp = key_of(sorted(each for folder in sources for each in _stamps(str(folder))))
        self._facts: dict[str, Any] = {}
        with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            stored = json.loads(file.read_bytes())
            if stored["key"] == self._key(stored["facts"]):
                self._facts = stored["facts"]

    def recall(self, name: str, find: Callable[[], _Fact]) -> _Fact:
        """The value of that name. If `find` raises, nothing is kept."""
        if name not in self._facts:
            self._facts[name] = find()
            self._save()
        return cast(_Fact, self._facts[name])

    def _key(self, facts: object) -> str:
        """It covers the facts too, so a damaged file reads as an empty one."""
        return key_of(FORMAT, self._stamp, facts)

    def _save(self) -> None:
        if not sys.dont_write_bytecode:
            stored = {"format": FORMAT, "key": self._key(self._facts), "facts": self._facts}
            with suppress(OSError):  # The tool may be installed where its user cannot write.
                write_atomically(self._file, json.dumps(stored))


def own_memo(recipes: Iterable[Path]) -> Memo:
    """The memo of this copy of the tool, on this Python, with the recipes in these folders."""
    file = Path(importlib.util.cache_from_source(__file__)).with_suffix(".json")
    return Memo(file, (PACKAGE, *recipes))


def _stamps(folder: str) -> Iterator[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_file():
                status = entry.stat()
                yield f"{entry.path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            elif entry.is_dir(follow_symlinks=False) and entry.name != "__pycache__":
                yield from _stamps(entry.path)

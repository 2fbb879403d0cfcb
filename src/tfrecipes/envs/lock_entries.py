"""The entries of a hashed requirements file."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from tfrecipes.system.text import read_text


@dataclass(frozen=True)
class Entry:
    #: Normalised; empty for a bare path.
    name: str
    #: Empty unless it is pinned with `==`.
    version: str
    hashes: tuple[str, ...]
    #: All of it, on one line.
    line: str


def read_entries(path: Path) -> list[Entry]:
    """Every requirement, without comments and index options."""
    text = re.sub(r"(?m)(^|\s)#.*$", "", read_text(path, "lock file"))
    entries = []
    for line in map(str.strip, re.sub(r"\\[ \t]*\n", " ", text).splitlines()):
        if line and (not line.startswith("-") or line.startswith(("-e ", "--editable"))):
            match = re.match(r"([A-Za-z0-9][\w.-]*)(?:\[[^]]*\])?\s*(?:==\s*([^\s;]+)|@)", line)
            name, version = (canonicalize_name(match[1]), match[2] or "") if match else ("", "")
            hashes = tuple(re.findall(r"--hash[= ]sha256:(\w+)", line))
            entries.append(Entry(name, version, hashes, line))
    return entries


def without(names: Collection[str], text: str) -> str:
    """A lock's text, less these projects' entries."""

    def kept(entry: re.Match[str]) -> str:
        return "" if canonicalize_name(entry[1]) in names else entry[0]

    return re.sub(r"(?m)^([A-Za-z0-9][\w.-]*).*\n?(?:[ \t].*\n?)*", kept, text)

"""Reading the entries of a hashed requirements file."""

from __future__ import annotations

from pathlib import Path

from tfrecipes.knowledge.requirement_lines import Entry as Entry
from tfrecipes.knowledge.requirement_lines import entries
from tfrecipes.system.text import read_text


def read_entries(path: Path) -> list[Entry]:
    return entries(read_text(path, "lock file"))

"""Facts about releases, names, CPUs and GPUs: stored data, and ways to look it up."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

import tomli


@cache
def load(name: str) -> dict[str, Any]:
    """Return the table in this folder's `NAME.toml`. Callers share it, and must not change it."""
    path = Path(__file__).with_name(f"{name}.toml")
    return tomli.loads(path.read_text(encoding="utf-8"))

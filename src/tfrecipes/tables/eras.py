"""The table in `eras.toml`: how each release is built, and which ones we can build."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import tomli

from tfrecipes.model import minor, version_tuple


@dataclass(frozen=True)
class Era:
    """What the builds of some consecutive releases have in common."""

    #: The first minor release.
    since: str
    #: The default Python.
    python: str
    #: The default compiler on Linux, which is the name of its lock in `constraints/toolchain`.
    compiler: str
    #: The lowest and the highest major version that can compile it; empty where there is no limit.
    gcc: tuple[str, str]
    clang: tuple[str, str]
    #: The `--config` names that leave out cloud storage, and a clang of Bazel's own.
    configs: tuple[str, ...]
    #: Whether `configure` on Linux asks for a choice between clang and GCC.
    asks_for_clang: bool = False
    needs_patchelf: bool = False
    #: Whether Bazel downloads the Python that it builds with.
    hermetic_python: bool = False
    #: Whether Bazel makes the wheel itself, and not a script that makes it.
    makes_wheel: bool = False


@dataclass(frozen=True)
class Buildable:
    """A release whose source and Bazel both have a known checksum."""

    version: str
    sha256: str
    bazel: str
    requires: tuple[str, ...]


@cache
def _table() -> dict[str, Any]:
    return tomli.loads(Path(__file__).with_name("eras.toml").read_text(encoding="utf-8"))


def era_of(version: str) -> Era:
    """Return a release's era. Anything before the first era belongs to that one."""
    first, *later = _table()["era"]
    keys = dict(first)
    for row in later:
        if version_tuple(row["since"]) <= version_tuple(version):
            keys.update(row)
    fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in keys.items()}
    return Era(**fields)


@cache
def buildable() -> dict[str, Buildable]:
    """Return one release for each minor version, oldest first."""
    return {
        minor(row["version"]): Buildable(**{**row, "requires": tuple(row["requires"].split())})
        for row in _table()["release"]
    }


def bazel_sha256(version: str) -> str:
    """Return the checksum of a Bazel for Linux x86_64, or an empty string if none is known."""
    return str(_table()["bazel"].get(version, ""))

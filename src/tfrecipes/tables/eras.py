"""The table in `eras.toml`: how each release is built, and which ones we can build."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from tfrecipes.model import minor, version_tuple
from tfrecipes.tables import load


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


def era_of(version: str) -> Era:
    """Return a release's era. Anything before the first era belongs to that one."""
    first, *later = load("eras")["era"]
    fields = dict(first)
    for row in later:  # A later row holds only what changed.
        if version_tuple(row["since"]) <= version_tuple(version):
            fields.update(row)
    for name in ("gcc", "clang", "configs"):
        fields[name] = tuple(fields[name])
    return Era(**fields)


@cache
def buildable() -> dict[str, Buildable]:
    """Return one release for each minor version, oldest first."""
    found = {}
    for row in load("eras")["release"]:
        requires = tuple(row["requires"].split())
        release = Buildable(row["version"], row["sha256"], row["bazel"], requires)
        found[minor(release.version)] = release
    return found


def bazel_sha256(version: str) -> str:
    """Return the checksum of a Bazel for Linux x86_64, or an empty string if none is known."""
    return str(load("eras")["bazel"].get(version, ""))

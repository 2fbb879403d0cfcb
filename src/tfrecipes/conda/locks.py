"""The file format of a conda lock: one package a line, with its hash and without its URL."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tfrecipes.model import BadInput, CondaLock
from tfrecipes.system.home import constraint_file
from tfrecipes.system.storage import FORMAT
from tfrecipes.system.text import read_text

_WORD = r"[\w+!][\w.+!-]*"
_LINE = re.compile(
    rf"({_WORD})\s+({_WORD})\s+({_WORD})\s+({_WORD})\s+(conda|tar\.bz2)\s+sha256:([0-9a-f]{{64}})",
    re.ASCII | re.IGNORECASE,
)
_HEADER = re.compile(r"^\s*#\s*(format|inputs|packages):\s*(\w{1,64})\s*$", re.MULTILINE)
_REGENERATE = "Write it again with `tfrecipes lock`."


@dataclass(frozen=True, order=True)
class CondaPackage:
    """One build of one conda package."""

    name: str
    version: str
    build: str
    #: `linux-64`, `osx-arm64` or `noarch`.
    subdir: str
    #: `conda` or `tar.bz2`.
    extension: str
    sha256: str

    @property
    def file_name(self) -> str:
        return f"{self.name}-{self.version}-{self.build}.{self.extension}"


@dataclass(frozen=True)
class Locked:
    """What a lock file holds."""

    packages: tuple[CondaPackage, ...]
    #: A hash of the specs that the lock was solved from.
    inputs: str = ""


def find_lock(lock: CondaLock) -> Path | None:
    return constraint_file(lock.recipe, f"{lock.row}.conda.txt")


def lock_path(lock: CondaLock) -> Path:
    """Return the file of a lock that must exist."""
    path = find_lock(lock)
    if path is None:
        raise BadInput(
            f"There is no lock constraints/{lock.recipe}/{lock.row}.conda.txt.",
            f"Write its .conda.in file and run `tfrecipes lock {lock.recipe}`.",
        )
    return path


def read_lock(path: Path) -> Locked:
    text = read_text(path, "conda lock")
    header = dict(_HEADER.findall(text))
    if "format" in header and header["format"] != str(FORMAT):
        raise BadInput(f"{path} was written by a newer tfrecipes.", "Upgrade tfrecipes.")

    packages: dict[str, CondaPackage] = {}
    for number, line in enumerate(text.split("\n"), 1):
        line = line.partition("#")[0].strip()
        if not line:
            continue
        package = _parse_line(line)
        if package is None:
            raise BadInput(
                f"{path}:{number} is not `name version build subdir type sha256:HASH`.", _REGENERATE
            )
        if package.name in packages and packages[package.name] != package:
            raise BadInput(f"{path}:{number} locks {package.name} a second time.", _REGENERATE)
        packages[package.name] = package

    is_miscounted = "packages" in header and header["packages"] != str(len(packages))
    if is_miscounted or not packages:
        raise BadInput(f"{path} is cut short, or has lost or gained packages.", _REGENERATE)
    return Locked(tuple(packages.values()), header.get("inputs", ""))


def _parse_line(line: str) -> CondaPackage | None:
    match = _LINE.fullmatch(line)
    if match is None:
        return None
    name, version, build, subdir, extension, sha256 = match.groups()
    return CondaPackage(
        name.lower(), version, build, subdir.lower(), extension.lower(), sha256.lower()
    )


def lock_text(packages: Iterable[CondaPackage], inputs: str) -> str:
    lines = []
    for package in sorted(packages):
        fields = (package.name, package.version, package.build, package.subdir, package.extension)
        lines.append(f"{' '.join(fields)} sha256:{package.sha256}")
    header = [
        "# conda-forge packages. `tfrecipes lock` writes this from the .in file beside it.",
        f"# format: {FORMAT}",
        f"# inputs: {inputs}",
        f"# packages: {len(lines)}",
    ]
    return "\n".join([*header, *lines, ""])

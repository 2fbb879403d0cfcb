"""Checking a lock: offline that it matches its `.in` file, and online that it is complete."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import tomli
from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as Parsed
from packaging.utils import canonicalize_name
from packaging.version import Version

from tfrecipes.envs.records import read_entries
from tfrecipes.machines.pythons import ensure_python
from tfrecipes.model import Lock, Problem, Requirement, StepFailed
from tfrecipes.model.locks import read_header
from tfrecipes.model.targets import ANY
from tfrecipes.resolve.resolver import NoSolution, Resolver
from tfrecipes.resolve.sources import Source, source_of
from tfrecipes.system.text import read_text
from tfrecipes.system.work_context import QUIET, WorkContext


@dataclass(frozen=True)
class LockedFile:
    """The file that a pin stands for on the lock's platform."""

    name: str
    version: str
    url: str
    sha256: str


def check_offline(source: Source) -> list[Problem]:
    """Return the problems that can be found from the `.in` file and the lock alone."""
    fix = f"Run `tfrecipes lock {source.path.parent.name} --row {source.path.stem}`."
    missing = [path for path in (source.path, source.lock) if not path.is_file()]
    if missing:
        return [Problem(f"{source.name}: {path.name} is missing.", fix) for path in missing]
    unexplained = [
        Problem(f"{source.name}: {line} has no reason.", "Put a comment on its line, or above it.")
        for line in _unexplained(source.text())
    ]
    return [*unexplained, *(Problem(f"{source.name}: {x}.", fix) for x in _faults(source))]


def _unexplained(text: str) -> Iterator[str]:
    """Yield the bounds that have no comment on their line or at the head of their paragraph."""
    explained = False
    for line in map(str.strip, text.split("\n")):
        if not line or line.startswith("#"):
            explained = bool(line) and not re.match(
                r"# (Generated|(python|platform|format):)", line
            )
        elif not explained and not re.search(r"\s#\s*\S", line):
            yield line


def _faults(source: Source) -> Iterator[str]:
    text, entries = read_text(source.lock, "lock"), read_entries(source.lock)
    if source.generated and read_text(source.path, "list of bounds") != source.generated:
        yield "the .in file is not what the recipe's bounds give"
    if read_header(text, str(source.lock)) != source.header():
        yield "the lock was compiled from other bounds"
    if re.search(r"(?m)://|^-|\s/\w", text):
        yield "the lock names a host, a path or an index option"
    for entry in entries:
        if not entry.version or not entry.hashes:
            yield f"{entry.line.split()[0]} lacks an exact version or a hash"
    markers = {} if source.platform == ANY else source.target().markers
    for line in source.requirements():
        try:
            bound = Parsed(line)
        except InvalidRequirement:
            yield f"{line!r} is not a requirement"
            continue
        pins = [entry.version for entry in entries if entry.name == canonicalize_name(bound.name)]
        applies = not bound.marker or not markers or bound.marker.evaluate(markers)
        if applies and not any(pin and bound.specifier.contains(pin, True) for pin in pins):
            yield f"{line} is wanted, and the lock has {' and '.join(pins) or 'no such pin'}"


def prove(lock: Lock | Source, *, ctx: WorkContext = QUIET) -> list[LockedFile]:
    """Verify with uv that a lock is complete, and return its files. Raise `StepFailed` if not.

    Resolving the bounds within the lock's versions must give exactly the lock's pins, and each
    must have a file for the platform that the index publishes under one of the lock's hashes.
    """
    source = lock if isinstance(lock, Source) else source_of(lock)
    problems = check_offline(source)
    if problems:
        raise StepFailed.of(problems)
    entries = read_entries(source.lock)
    fix = f"Run `tfrecipes lock {source.path.parent.name} --row {source.path.stem}`."
    try:
        packages = _resolve_within(source, entries, ctx)
    except NoSolution as error:
        raise StepFailed(f"{source.name}: its pins do not resolve: {error}", fix) from error
    pins = {(entry.name, Version(entry.version)): entry for entry in entries}
    files, faults = [], []
    for package in packages:
        name, version = package["name"], package.get("version", "0")
        entry = pins.pop((name, Version(version)), None)
        offered = [*package.get("wheels", ())]
        if "sdist" in package and (name in source.from_source or source.platform == ANY):
            offered.append(package["sdist"])
        digests = {file.get("hashes", {}).get("sha256"): file for file in offered}
        digest = next((x for x in digests if entry and x in entry.hashes), None)
        if entry is None:
            faults.append(f"{name} is needed, and the lock lacks it")
        elif digest is None:
            faults.append(f"no hash of {name}=={version} is that of a file for {source.platform}")
        else:
            place = digests[digest].get("url") or digests[digest]["path"]
            files.append(LockedFile(name, version, place, digest))
    faults += [f"nothing needs {name}=={version}" for name, version in pins]
    if faults:
        raise StepFailed.of([Problem(f"{source.name}: {fault}.", fix) for fault in faults])
    return files


def _resolve_within(
    source: Source, entries: list[Requirement], ctx: WorkContext
) -> list[dict[str, Any]]:
    target = None if source.platform == ANY else source.target()
    interpreter = ensure_python(source.python, ctx) if source.from_source else None
    resolver = Resolver(source.python, target, interpreter, public=True, ctx=ctx)
    pins = [entry.text for entry in entries]
    text = resolver.resolve(source.requirements(), constraints=pins, pylock=True)
    return list(tomli.loads(text).get("packages", ()))

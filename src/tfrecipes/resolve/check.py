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
    fix = _compile_again(source)
    missing = [path for path in (source.path, source.lock) if not path.is_file()]
    if missing:
        return [Problem(f"{source.name}: {path.name} is missing.", fix) for path in missing]
    problems = []
    for line in _unexplained(source.text()):
        cause = f"{source.name}: {line} has no reason."
        problems.append(Problem(cause, "Put a comment on its line, or above it."))
    for fault in _faults(source):
        problems.append(Problem(f"{source.name}: {fault}.", fix))
    return problems


def _compile_again(source: Source) -> str:
    return f"Run `tfrecipes lock {source.path.parent.name} --row {source.path.stem}`."


def _unexplained(text: str) -> Iterator[str]:
    """Yield the bounds that have no comment on their line or at the head of their paragraph."""
    paragraph_has_reason = False
    for line in map(str.strip, text.split("\n")):
        if not line or re.match(r"# (Generated|(python|platform|format):)", line):
            paragraph_has_reason = False
        elif line.startswith("#"):
            paragraph_has_reason = True
        elif not paragraph_has_reason and not re.search(r"\s#\s*\S", line):
            yield line


def _faults(source: Source) -> Iterator[str]:
    text = read_text(source.lock, "lock")
    entries = read_entries(source.lock)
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
        if bound.marker and markers and not bound.marker.evaluate(markers):
            continue
        pins = [entry.version for entry in entries if entry.name == canonicalize_name(bound.name)]
        if not any(pin and bound.specifier.contains(pin, prereleases=True) for pin in pins):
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
    return prove_pins(source, read_entries(source.lock), _compile_again(source), ctx)


def prove_pins(
    source: Source, entries: list[Requirement], fix: str, ctx: WorkContext
) -> list[LockedFile]:
    """Prove pins that need not be in the lock yet. `fix` is the advice for any fault."""
    try:
        pylock = resolver_for(source, ctx).resolve(
            source.requirements(), constraints=[entry.text for entry in entries], pylock=True
        )
    except NoSolution as error:
        raise StepFailed(f"{source.name}: its pins do not resolve: {error}", fix) from error

    unused = {(entry.name, Version(entry.version)): entry for entry in entries}
    files = []
    faults = []
    for package in tomli.loads(pylock).get("packages", ()):
        name = package["name"]
        version = package.get("version", "0")
        entry = unused.pop((name, Version(version)), None)
        if entry is None:
            faults.append(f"{name} is needed, and the lock lacks it")
        elif file := _locked_file(package, entry, source):
            files.append(file)
        else:
            faults.append(f"no hash of {name}=={version} is that of a file for {source.platform}")
    faults += [f"nothing needs {name}=={version}" for name, version in unused]
    if faults:
        raise StepFailed.of([Problem(f"{source.name}: {fault}.", fix) for fault in faults])
    return files


def _locked_file(package: dict[str, Any], entry: Requirement, source: Source) -> LockedFile | None:
    """Return the first file of a `pylock.toml` package that has one of the entry's hashes."""
    offered = list(package.get("wheels", ()))
    if "sdist" in package and (entry.name in source.from_source or source.platform == ANY):
        offered.append(package["sdist"])
    for file in offered:
        digest = file.get("hashes", {}).get("sha256")
        if digest in entry.hashes:
            place = file.get("url") or file["path"]
            return LockedFile(entry.name, package.get("version", "0"), place, digest)
    return None


def resolver_for(source: Source, ctx: WorkContext) -> Resolver:
    """Return uv as a resolver for the source's Python and platform."""
    target = None if source.platform == ANY else source.target()
    # Only a source archive needs the real Python, to build its metadata.
    interpreter = ensure_python(source.python, ctx) if source.from_source else None
    return Resolver(source.python, target, interpreter, public=True, ctx=ctx)

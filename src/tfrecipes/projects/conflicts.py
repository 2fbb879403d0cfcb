"""What the tables know against a package's version beside a TensorFlow release."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

from packaging.version import Version

from tfrecipes.model import Requirement
from tfrecipes.model.requirements import project_name
from tfrecipes.tables import companions, releases


def conflicts(lines: Iterable[Requirement], release: str) -> dict[Requirement, str]:
    """Return each line that cannot work beside the release, with the reason."""
    found = {}
    for line in lines:
        if line.name in _known() and not line.is_direct and (reason := _conflict(line, release)):
            found[line] = reason
    return found


def doubts(lines: Iterable[Requirement], release: str) -> int:
    """Count the companions that were made for another release, even if they may work with this."""
    return sum(_is_for_another_release(line, release) for line in lines)


def works_beside(name: str, version: Version, release: str) -> bool:
    """Return whether the tables have nothing against a version, not even a doubt."""
    if name not in _known():
        return True
    pin = Requirement(name, f"{name}=={version}")
    return not conflicts([pin], release) and not doubts([pin], release)


def _conflict(line: Requirement, release: str) -> str:
    subject = f"TensorFlow {release}"
    for bound in releases.bounds(release):
        if line.clashes_with(bound):
            return f"{subject} needs {bound.text}. {bound.reason}"
    if _is_for_another_release(line, release) and _is_certain(line.name, release):
        allowed = companions.allowed(line.name, release)
        if allowed is None:
            return f"No {line.name} is made for {subject}."
        return f"{subject} works with {line.name}{allowed}."
    pin = line.version
    if pin and not releases.suits(line.name, pin, release, python=""):
        return f"{subject} does not accept that version."
    return ""


def _is_for_another_release(line: Requirement, release: str) -> bool:
    allowed = companions.allowed(line.name, release) if line.name in companions.NAMES else ""
    if allowed is None:  # No version is made for the release.
        return True
    return bool(allowed) and line.clashes_with(Requirement.of(line.name + allowed))


def _is_certain(name: str, release: str) -> bool:
    # Which TensorBoard a release accepts differs between its patches, and the resolver knows.
    return name != "tensorboard" and not companions.is_inferred(name, release)


@cache
def _known() -> frozenset[str]:
    bounds = (bound for release in releases.versions() for bound in releases.bounds(release))
    bounded = (project_name(bound.text) for bound in bounds)
    return frozenset({*bounded, *companions.NAMES, *releases.telling_projects()})

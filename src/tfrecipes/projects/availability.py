"""Which versions of a package can be installed on a target, and which of them suits a day."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from tfrecipes.model import Requirement
from tfrecipes.model.targets import Target
from tfrecipes.resolve.index import Index, Published
from tfrecipes.resolve.request import COMPILED


def exact_version(line: Requirement) -> Version | None:
    try:
        return Version(line.version)
    except InvalidVersion:
        return None


def allows(line: Requirement, version: str | Version) -> bool:
    return SpecifierSet(line.specifier).contains(version, prereleases=True)


def is_installable(name: str, published: Published, target: Target) -> bool:
    """Return whether a version has a wheel for the target, or is one that everybody builds.

    If it has wheels for this system's other Pythons, then its users never built it, and a build
    would take a compiler and the headers of whatever it links to.
    """
    if published.has_wheel(target):
        return True
    system = {"macos": "macosx", "windows": "win"}.get(target.os, target.os)
    wheels = (file.name.rpartition("-")[2] for file in published.files if file.is_wheel)
    has_other_wheels = any(system in platform for platform in wheels)
    return published.has_source(target.python) and not has_other_wheels and name not in COMPILED


def installable(index: Index, name: str, target: Target) -> list[Published]:
    """Return the versions to choose from, lowest first. Pre-releases count if there is no other."""
    found = [x for x in index.versions(name) if not x.yanked and is_installable(name, x, target)]
    return [x for x in found if not x.version.is_prerelease] or found


def why_unavailable(index: Index, line: Requirement, target: Target) -> str:
    """Return why no version that the line allows can be installed, or nothing if one can."""
    every = index.versions(line.name)
    if line.is_direct or not every:
        return ""
    matching = [each for each in every if allows(line, each.version)]
    if any(is_installable(line.name, each, target) for each in reversed(matching)):
        return ""
    if not matching:
        return "The package index has no such version."
    return f"It has no wheel for Python {target.python} on {target.platform}."


def how_far(index: Index, line: Requirement, target: Target) -> int:
    """Count the versions between what the line asks for and the nearest that can be installed."""
    every = index.versions(line.name)
    asked = nearest(every, line)
    available = nearest(installable(index, line.name, target), line)
    if asked is None or available is None:
        return 0
    return abs(every.index(asked) - every.index(available))


def of_day(versions: Sequence[Published], day: date) -> Published | None:
    """Return the highest version that was out by that day, or else the first that came after."""
    dated = [(x.day, x) for x in versions if x.day]
    earlier = [x for uploaded, x in dated if uploaded <= day]
    return earlier[-1] if earlier else next((x for _, x in dated), None)


def nearest(versions: Sequence[Published], line: Requirement) -> Published | None:
    """Return the lowest version above what the line asks for, or else the highest below it."""
    limits = [part.version.removesuffix(".*") for part in SpecifierSet(line.specifier)]
    try:
        aim = max(map(Version, limits))
    except ValueError:  # There is no limit, or `===` names something that is no version.
        return None
    above = [x for x in versions if x.version >= Version(aim.public)]
    return above[0] if above else next(reversed(versions), None)

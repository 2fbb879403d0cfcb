"""Ranking every pair of a release and a Python for a project.

The user's flags rule pairs out. The rest is weighed in the order of `Candidate.rank`.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache

from packaging.specifiers import SpecifierSet

from tfrecipes.knowledge import requested
from tfrecipes.model import BadInput, Machine, Requirement, Requirements, minor, version_tuple
from tfrecipes.model.targets import Target
from tfrecipes.projects.availability import allows, how_far, is_served, why_unavailable
from tfrecipes.projects.conflicts import conflicts, doubts, missing_names
from tfrecipes.projects.facts import Declaration, Project, Use
from tfrecipes.projects.needs import Needs, needs_of
from tfrecipes.resolve.index import Index
from tfrecipes.tables import releases

#: How long most packages take to publish wheels for a new Python.
_PYTHON_MATURES = timedelta(days=365)
#: The last minor before each change that broke much code: eager execution, the end of the separate
#: Keras, the new optimizers, and Keras 3. Releases between two of them mostly fail alike.
_ERAS = ((1, 15), (2, 1), (2, 10), (2, 15))


@dataclass(frozen=True)
class Candidate:
    """A release and a Python, with all that speaks for and against them."""

    release: str
    target: Target
    needs: Needs
    #: The project's TensorFlow lines that the release does not meet.
    unmet: tuple[Requirement, ...]
    #: The names in the code that the release lacks.
    missing: tuple[Use, ...]
    #: The lines that contradict the release, or have no wheel for the Python, with the reasons.
    conflicts: dict[Requirement, str]
    #: The day whose versions the unpinned packages get. None means the newest.
    day: date | None
    #: Lower is better.
    rank: tuple[object, ...]

    @property
    def python(self) -> str:
        return self.target.python

    @property
    def label(self) -> str:
        return f"TensorFlow {self.release} on Python {self.python}"

    @property
    def era(self) -> int:
        return bisect_left(_ERAS, version_tuple(self.release)[:2])

    @property
    def lacking(self) -> int:
        """Count the missing names that are used outside tests and examples."""
        return sum(not use.auxiliary for use in self.missing)


def target_on(machine: Machine, python: str) -> Target:
    return Target(python, machine.os, machine.arch, machine.wheel_system)


def ranked(
    project: Project, machine: Machine, index: Index | None, tf: str = "", python: str = ""
) -> list[Candidate]:
    """Return every pair that the flags allow, best first. Without `index`, only tables count."""
    python = requested.requested_python(python)
    pythons = [python] if python else releases.all_pythons()
    targets = {each: target_on(machine, each) for each in pythons}
    needs = {each: needs_of(project, target) for each, target in targets.items()}
    if index:
        index.prefetch(x.name for each in needs.values() for x in each.requirements.items)
    wheels = {each: _Wheels.of(needs[each], targets[each], index) for each in pythons}

    @cache
    def missing(series: str) -> tuple[Use, ...]:
        return tuple(missing_names(project.code.names, series))

    candidates = []
    for release in _releases(tf, needs.values()):
        for each in (each for each in releases.pythons(release) if each in targets):
            facts = (targets[each], needs[each], missing(minor(release)), wheels[each])
            candidates.append(_candidate(project, machine, release, *facts))
    if not candidates:
        raise BadInput(f"TensorFlow {tf} does not run on Python {python}.", "Drop --python.")
    return sorted(candidates, key=lambda candidate: candidate.rank)


def after(tried: Sequence[Candidate], every: Sequence[Candidate]) -> list[Candidate]:
    """Return what is worth trying after these failed: first the releases least like them."""
    fewest = min(candidate.lacking for candidate in every)
    series, eras = {minor(each.release) for each in tried}, {each.era for each in tried}
    left = [x for x in every if x.lacking == fewest and minor(x.release) not in series]
    return sorted(left, key=lambda candidate: (len(candidate.unmet), candidate.era in eras))


def declared_python(project: Project, *, hint: bool) -> list[Declaration]:
    return [each for each in project.declarations if each.python and each.is_hint == hint]


def allows_python(declaration: Declaration, python: str) -> bool:
    """Return whether it allows any patch of that Python."""
    allowed = SpecifierSet(declaration.python)
    return any(allowed.contains(f"{python}.{patch}") for patch in range(30))


def tensorflow_hints(needs: Needs) -> list[Requirement]:
    return [x for x in needs.hints if x.name in releases.DISTRIBUTIONS and x.specifier]


def _releases(tf: str, needs: Iterable[Needs]) -> Iterator[str]:
    """Yield the releases that `--tf` allows, or else all, with any newer one that is pinned."""
    found = dict.fromkeys(requested.requested_releases(tf, None).versions)
    for line in {line for each in needs for line in each.tensorflow if not tf}:
        with suppress(BadInput):
            pinned = requested.requested_releases("", Requirements("", (line,)))
            found.update(dict.fromkeys(pinned.versions))
    yield from found


@dataclass(frozen=True)
class _Wheels:
    """How well the index serves a project's packages on one Python."""

    #: The lines that must move to a version that has a wheel, with the reasons.
    lacking: dict[Requirement, str]
    #: How many versions those lines must move, in all.
    distance: int = 0
    #: How many packages have nothing for this Python in any version.
    unserved: int = 0

    @classmethod
    def of(cls, needs: Needs, target: Target, index: Index | None) -> _Wheels:
        if index is None:
            return cls({})
        lines = [line for line in needs.requirements.items if index.versions(line.name)]
        lacking = {x: why for x in lines if (why := why_unavailable(index, x, target))}
        distance = sum(how_far(index, line, target) for line in lacking)
        return cls(lacking, distance, sum(not is_served(index, x.name, target) for x in lines))


def _candidate(
    project: Project,
    machine: Machine,
    release: str,
    target: Target,
    needs: Needs,
    missing: tuple[Use, ...],
    wheels: _Wheels,
) -> Candidate:
    against = {**wheels.lacking, **conflicts(needs.lines, release)}
    python = target.python
    unmet = tuple(line for line in needs.tensorflow if not allows(line, release))
    hints = [line for line in tensorflow_hints(needs) if not allows(line, release)]
    day = project.dated.day if project.dated else _superseded(release)
    is_mature = day is None or releases.python_released(python) + _PYTHON_MATURES <= day
    age = releases.all_pythons().index(python)
    rank = (
        len(unmet),
        sum(not use.auxiliary for use in missing),
        any(_aim(line).partition(".")[0] != release.partition(".")[0] for line in unmet),
        len(against) + wheels.unserved,
        sum(not allows_python(each, python) for each in declared_python(project, hint=False)),
        len(missing),
        doubts(needs.lines, release),
        _distance(unmet, release),
        sum(_hint_distance(line, release) for line in hints),
        sum(not allows_python(each, python) for each in declared_python(project, hint=True)),
        _lateness(release, project.dated.day if project.dated else date.max),
        wheels.distance,
        day is None and python not in machine.python_minors,
        (0, -age) if is_mature else (1, age),
    )
    return Candidate(release, target, needs, unmet, missing, against, day, rank)


def _aim(line: Requirement) -> str:
    """Return the first version that a line mentions."""
    found = re.search(r"\d+(\.\d+)*", line.specifier)
    return found[0] if found else "0"


def _distance(unmet: Sequence[Requirement], release: str) -> int:
    """Return how many minor releases are nearer than this one to what the lines ask for."""
    return sum(1 + _minors_near(_aim(line)).get(minor(release), 0) for line in unmet)


def _hint_distance(unmet: Requirement, release: str) -> int:
    """Return how far a release is from a hint that it does not meet.

    A hint that cannot be followed is stale, and the date is a better guide than its neighbours.
    Only one that names a release before the oldest leads to the nearest.
    """
    is_older = version_tuple(_aim(unmet)) < version_tuple(releases.minors()[0])
    if is_older and release.startswith("1."):
        return _distance([unmet], release)
    return len(releases.minors()) + 1


@cache
def _minors_near(version: str) -> dict[str, int]:
    minors = dict.fromkeys(map(minor, releases.nearest(version)))
    return {series: place for place, series in enumerate(minors)}


def _lateness(release: str, day: date) -> tuple[object, ...]:
    """Order the releases: those that were out by that day, newest first, then the later ones."""

    def order(out: date, numbers: Sequence[int]) -> tuple[int, ...]:
        return (0, *(-number for number in numbers)) if out <= day else (1, *numbers)

    numbers = version_tuple(release)
    first = _first_days().get(minor(release), date.max)
    return order(first, numbers[:2]), order(day_of(release), numbers)


def day_of(release: str) -> date:
    return date.today() if releases.is_newer(release) else releases.released(release)


@cache
def _first_days() -> dict[str, date]:
    return {minor(each): releases.released(each) for each in reversed(releases.versions())}


def _superseded(release: str) -> date | None:
    """Return the last day on which the release's series was the newest, unless it still is."""
    numbers = version_tuple(release)[:2]
    later = [day for series, day in _first_days().items() if version_tuple(series) > numbers]
    return min(later) - timedelta(days=1) if later else None

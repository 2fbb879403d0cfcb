"""The version that each package should get, if the requirements allow it.

A cut-off date would forbid every later file, even a wheel that was added to an old version, or the
one version that a pin or a later TensorFlow needs. So the date only makes preferences. When the
resolver cannot follow one, it jumps to the newest version; a somewhat later day is then tried.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date, timedelta

from packaging.version import Version

from tfrecipes.projects import availability
from tfrecipes.projects.choice import Candidate, day_of
from tfrecipes.projects.conflicts import missing_names, works_beside
from tfrecipes.projects.facts import Use
from tfrecipes.resolve.index import Index, Published
from tfrecipes.tables import releases

#: These build other packages, and the versions of a project's day cannot do that today.
_BUILD_TOOLS = ("setuptools", "wheel", "pip")
#: How many days after the project's day to look, in turn.
_LATER = (0, 120, 365, 730, 1460)


@dataclass
class Preferences:
    candidate: Candidate
    index: Index
    #: The names that the code uses, which a separate Keras must have.
    names: tuple[Use, ...]
    #: The versions in the release's shipped lock, which are proven to work with it.
    shipped: Mapping[str, str]
    #: The versions to prefer for each package, the current one first.
    _queues: dict[str, list[str]] = field(default_factory=dict)

    @property
    def pins(self) -> tuple[str, ...]:
        return tuple(f"{name}=={queue[0]}" for name, queue in self._queues.items() if queue)

    def learn(self, packages: Iterable[str]) -> bool:
        """Choose versions for the packages that are new, and return whether there were any."""
        new = set(packages) - self._queues.keys() - {"", *releases.OF_ONE_RELEASE}
        self.index.prefetch(new)
        self._queues.update({name: self._queue(name) for name in sorted(new)})
        return bool(new)

    def give_way(self, resolved: Mapping[str, str]) -> bool:
        """Drop each preference that was too old for the resolver. Return whether any was."""
        overshot = [
            queue
            for name, queue in self._queues.items()
            if len(queue) > 1 and Version(resolved.get(name, "0")) > Version(queue[1])
        ]
        for queue in overshot:
            queue.pop(0)
        return bool(overshot)

    def _queue(self, name: str) -> list[str]:
        needs = self.candidate.needs
        shipped = [self.shipped[name]] if name in self.shipped else []
        every = availability.installable(self.index, name, self.candidate.target)
        usable = [each for each in every if self._works(name, str(each.version))] or every
        lines = [line for line in needs.lines if line.name == name]
        first = []
        for line in (*lines, *(hint for hint in needs.hints if hint.name == name)):
            pin = availability.exact_version(line)
            if pin and line in lines and line not in self.candidate.conflicts:
                first.append(str(pin))  # It may be yanked, or a pre-release.
            within = [each for each in usable if availability.allows(line, each.version)]
            if not within and line in lines and (near := availability.nearest(usable, line)):
                first.append(str(near.version))
            if within and (len(within) == 1 or availability.exact_version(line)):
                first.append(str(within[-1].version))
            elif within:
                usable = within
        if first:
            usable = [each for each in usable if each.version > Version(first[-1])]
        dated = [] if name in _BUILD_TOOLS else self._by_day(name, usable)
        return list(dict.fromkeys([*first, *(dated or shipped)]))

    def _by_day(self, name: str, versions: list[Published]) -> list[str]:
        if (day := self._day_for(name)) is None:
            return []
        found = (availability.of_day(versions, day + timedelta(days)) for days in _LATER)
        return [str(each.version) for each in found if each]

    def _day_for(self, name: str) -> date | None:
        """Return the project's day, unless the release or the Python did not exist yet."""
        candidate = self.candidate
        if candidate.day is None:
            return None
        if name in self.shipped:
            return max(candidate.day, day_of(candidate.release))
        return max(candidate.day, releases.python_released(candidate.python))

    def _works(self, name: str, version: str) -> bool:
        release = self.candidate.release
        if name == "keras":
            lacking = missing_names(self.names, release, version)
            if len(lacking) > len(self.candidate.missing):
                return False
        return works_beside(name, version, release)

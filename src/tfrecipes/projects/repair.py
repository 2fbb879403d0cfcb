"""Finding a version of every package for a candidate, with the fewest of the project's pins moved.

If the pins contradict each other, all become preferences at once, so that one resolution finds
every contradiction. Each pin that moved is then enforced again, in case fewer moves would do.
"""

from __future__ import annotations

import re
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.requirements import Requirement as Parsed
from packaging.specifiers import SpecifierSet

from tfrecipes.knowledge.installs import lock_for
from tfrecipes.knowledge.user_requirements import install_with_requirements
from tfrecipes.model import Lock, Requirement, Requirements, Tie
from tfrecipes.model.requirements import project_name
from tfrecipes.projects.availability import allows
from tfrecipes.projects.changes import Change, shown
from tfrecipes.projects.choice import Candidate
from tfrecipes.projects.facts import Project
from tfrecipes.projects.preferences import Preferences
from tfrecipes.projects.readers.source import refusal
from tfrecipes.resolve.index import Index
from tfrecipes.resolve.on_demand import shipped_pins
from tfrecipes.resolve.request import LockRequest, mentions
from tfrecipes.resolve.requirements import guessed_name
from tfrecipes.resolve.resolver import NoSolution, Resolver
from tfrecipes.resolve.tied_indexes import PrivateFirst, with_firm_ties
from tfrecipes.resolve.ties import private_extras, refusal_of, tie_of
from tfrecipes.system.credentials import redact
from tfrecipes.tables import import_names, releases
from tfrecipes.tables.releases import Wheel

#: The limit on failed resolutions, and on those that look for the versions of the project's day.
_ROUNDS = 20
#: How long to look for a way to move fewer pins, once one way is known.
_SECONDS_TO_IMPROVE = 20
#: How many versions of a package may fail to build before the package is given up.
_BUILDS = 3


@dataclass(frozen=True)
class Repaired:
    """The project's packages as they will be installed."""

    requirements: Requirements
    changes: tuple[Change, ...]
    #: The packages that TensorFlow itself depends on.
    tensorflows: Collection[str]

    @property
    def on_top(self) -> Requirements:
        """Return the requirements for a TensorFlow that fixes its dependencies' versions itself."""
        others = (x for x in self.requirements.constraints if x.name not in self.tensorflows)
        return replace(self.requirements, constraints=tuple(others))


def foreseen(candidate: Candidate, wheel: Wheel, index: Index | None) -> Repaired:
    """Return the changes that the tables and the index show, without resolving anything."""
    shipped = _shipped(lock_for("", wheel, candidate.python))
    absent = _absent(candidate, wheel, index)
    changes = [Change.left_out(line, why) for line, why in absent.items()]
    against = {x: why for x, why in candidate.conflicts.items() if x not in absent and x.specifier}
    changes += [Change.moved(line, "", why) for line, why in against.items()]
    changes += _additions(candidate, absent, shipped)
    requirements = _loosened(candidate.needs.requirements, against, absent)
    return Repaired(requirements, (*candidate.needs.changes, *changes), shipped)


class Repair:
    """The search for one candidate's versions."""

    def __init__(
        self,
        project: Project,
        candidate: Candidate,
        wheel: Wheel,
        index: Index,
        resolver: Resolver,
        fixed: Collection[Requirement] = (),
    ) -> None:
        """`fixed` are the lines of the user's own `--requirements`, which never move."""
        self.candidate, self.wheel, self.resolver, self.fixed = candidate, wheel, resolver, fixed
        self.lock = lock_for("", wheel, candidate.python)
        self.shipped = _shipped(self.lock)
        # This adds a tie for each name that a folder or an extra index lists.
        asked = with_firm_ties(
            candidate.needs.requirements, self.shipped, resolver.ctx, resolver.target
        )
        self.ties = asked.ties
        preferred = index
        if asked.ties or private_extras(asked.options):
            preferred = PrivateFirst(asked, self.shipped, resolver.ctx)
        self.preferences = Preferences(candidate, preferred, project.code.names, self.shipped)
        #: The lines that are only preferences now, and those that are left out, with the reasons.
        self.loose = {x: why for x, why in candidate.conflicts.items() if x not in fixed}
        self.dropped = {
            x: why for x, why in _absent(candidate, wheel, index).items() if x not in fixed
        }
        self.unbuildable: list[tuple[str, str]] = []
        #: Undeclared imports that turn out to come with a declared package, under another name.
        self.needless: list[Requirement] = []
        self.versions: dict[str, str] = {}

    def run(self) -> Repaired:
        """Return the repaired requirements, or raise `NoSolution`."""
        needs = self.candidate.needs
        self.preferences.learn([*self.shipped, *(line.name for line in needs.requirements.items)])
        versions = self._of_its_day()
        self.needless = [
            line
            for line, use in needs.undeclared.items()
            if (versions.keys() - {line.name})
            & {*map(project_name, import_names.providers(use.name))}
        ]
        if self._move_fewer(versions) or self.needless:
            versions = self._of_its_day()
        self.versions = versions
        return self._result(versions)

    def release_that_a_pin_needs(self) -> Requirement | None:
        """After `run`, return the TensorFlow that a pin depends on, if that is why it moved."""
        prefer = [f"{name}=={self.candidate.release}" for name in releases.DISTRIBUTIONS]
        options = self.candidate.needs.requirements.options
        for line in self._moved(self.versions):
            if not re.search(r"depends on tensorflow(-[cg]pu)?[^\w-]", self.loose[line]):
                continue
            for python in (self.candidate.python, releases.all_pythons()[0]):
                target = replace(self.candidate.target, python=python)
                resolver = Resolver(
                    python, target, flags=options, ctx=self.resolver.ctx, ties=self._ties()
                )
                with suppress(NoSolution):
                    pins = resolver.resolve([line.text], prefer=prefer, hashes=False)
                    if found := re.search(r"(?m)^tensorflow(?:-[cg]pu)?==(\S+)", pins):
                        origin = f"which {line.text} needs, {line.origin}"
                        return Requirement("tensorflow", f"tensorflow=={found[1]}", origin)
        return None

    def _of_its_day(self) -> dict[str, str]:
        """Resolve until every package that turns up has had its preference considered."""
        for _ in range(_ROUNDS):
            versions = self._resolve_somehow()
            if not (self.preferences.learn(versions) or self.preferences.give_way(versions)):
                break
        return versions

    def _resolve_somehow(self) -> dict[str, str]:
        for _ in range(_ROUNDS):
            try:
                return self._resolve(self.loose)
            except NoSolution as error:
                if not self._relax(error):
                    raise
        return self._resolve(self.loose)

    def _resolve(self, loose: Collection[Requirement]) -> dict[str, str]:
        install, _ = install_with_requirements(self.lock, self.wheel, self._requirements(loose))
        assert isinstance(install.lock, Lock) and install.extra is not None
        wanted = tuple(bound.text for bound in install.lock.bounds)
        request = LockRequest(install.lock, wanted, install.extra, self.preferences.pins)
        return request.versions(self.resolver)

    def _requirements(self, loose: Collection[Requirement]) -> Requirements:
        left = _loosened(self.candidate.needs.requirements, loose, [*self.dropped, *self.needless])
        bans = (Requirement(name, f"{name}!={version}", "") for name, version in self.unbuildable)
        return replace(left, constraints=(*left.constraints, *bans), ties=self._ties())

    def _ties(self) -> tuple[Tie, ...]:
        """Return the ties, and a refusal for each path or URL that had to be left out."""
        refusals = []
        for line in self.dropped:
            name = line.name or guessed_name(line.text)
            if line.is_direct and name not in self.shipped:
                refusals += refusal(name, line.origin, "a path or URL that was left out")
        return (*refusals, *self.ties)

    def _relax(self, error: NoSolution) -> bool:
        """Ask for less, so that this failure cannot recur. Return False if nothing can."""
        why = _first_line(error)
        lines = [x for x in self.candidate.needs.lines if x not in (*self.fixed, *self.dropped)]
        if error.unbuildable:
            name, version = project_name(error.unbuildable[0]), error.unbuildable[1]
            if self.preferences.learn([name]):  # The version of the project's day may build.
                return True
            if version and sum(name == each for each, _ in self.unbuildable) < _BUILDS:
                self.unbuildable.append((name, version))
                self.loose.update({line: why for line in lines if line.name == name})
                return True
        elif firm := [line for line in lines if line.specifier and line not in self.loose]:
            self.loose.update({line: why if mentions(why, line.name) else "" for line in firm})
            return True
        items = self.candidate.needs.requirements.items
        named = [x for x in lines if x in items and (mentions(why, x.name) or _place(x) in why)]
        if named:  # An explanation starts from the package that is at fault.
            self.dropped[min(named, key=lambda line: why.find(line.name))] = why
        return bool(named)

    def _moved(self, versions: Mapping[str, str]) -> list[Requirement]:
        present = (line for line in self.loose if line.name in versions)
        return [line for line in present if not allows(line, versions[line.name])]

    def _move_fewer(self, versions: Mapping[str, str]) -> bool:
        """Enforce each moved pin again where that moves fewer in all. Return whether any was."""
        deadline, before = time.monotonic() + _SECONDS_TO_IMPROVE, len(self.loose)
        for line in self._moved(versions):
            if line in self.candidate.conflicts or time.monotonic() > deadline:
                continue
            try:
                other = self._resolve(self.loose.keys() - {line})
            except NoSolution as error:
                if not any(line.name == name for name, _ in self.unbuildable):
                    self.loose[line] = _first_line(error)
                continue
            instead = [x for x in self._moved(other) if x not in self._moved(versions)]
            if len(self._moved(other)) < len(self._moved(versions)):
                del self.loose[line]
                self.loose.update(dict.fromkeys(instead, f"It contradicts {shown(line)}."))
                versions = other
            elif instead:
                self.loose[line] = f"It contradicts {', '.join(map(shown, instead))}."
        return len(self.loose) < before

    def _result(self, versions: Mapping[str, str]) -> Repaired:
        moved, gone = self._moved(versions), [*self.dropped, *self.needless]
        changes = [Change.left_out(line, why) for line, why in self.dropped.items()]
        for line in moved:
            why = self.loose[line] or "It contradicts the release or another pin."
            changes.append(Change.moved(line, versions[line.name], why))
        changes += _additions(self.candidate, gone, self.shipped, versions)
        changes += [Change("built", text.split()[0], text) for text in self.resolver.built]
        kept = _loosened(self.candidate.needs.requirements, moved, gone)
        direct = {line.name for line in kept.items if line.is_direct}
        pins = (
            Requirement(name, f"{name}=={version}", "the project's versions")
            for name, version in versions.items()
            if name not in (*releases.OF_ONE_RELEASE, *direct)
        )
        places = (line for line in kept.constraints if line.is_direct)
        requirements = replace(kept, constraints=(*places, *pins), ties=self._ties())
        every = (*self.candidate.needs.changes, *dict.fromkeys(changes))
        return Repaired(requirements, every, self.shipped)


def _shipped(lock: Lock) -> dict[str, str]:
    return {entry.name: entry.version for entry in shipped_pins(lock) if entry.version}


def _absent(candidate: Candidate, wheel: Wheel, index: Index | None) -> dict[Requirement, str]:
    """Return the lines that cannot be installed in any version, with the reasons."""
    supplied, target, absent = releases.supplied(wheel.version), candidate.target, {}
    ties = candidate.needs.requirements.ties
    for line in (line for line in candidate.needs.requirements.items if not line.is_direct):
        if line.name in supplied:
            absent[line] = supplied[line.name]
        elif why := refusal_of(line.name, ties):
            absent[line] = why
        elif index and not index.versions(line.name):
            tie = tie_of(line.name, ties)
            where = f"Its index, {redact(tie.index)}," if tie else "The package index"
            absent[line] = f"{where} has no such package."
        elif index and not any(
            each.has_source(target.python) or each.has_wheel(target)
            for each in reversed(index.versions(line.name))
        ):
            absent[line] = f"It has no version for Python {target.python} on {target.platform}."
    return absent


def _additions(
    candidate: Candidate,
    gone: Collection[Requirement],
    shipped: Collection[str],
    versions: Mapping[str, str] | None = None,
) -> list[Change]:
    """Return a change for each undeclared import, unless TensorFlow brings it anyway."""
    changes = []
    for tie in candidate.needs.requirements.ties:
        if tie.refusal and tie.name in shipped:
            text = (
                f"Added {tie.name} from the index, in place of {tie.origin}: TensorFlow needs it."
            )
            changes.append(Change("added", tie.name, text))
    for line, use in candidate.needs.undeclared.items():
        if line not in gone and line.name not in shipped:
            if versions and line.name in versions:
                line = replace(line, text=f"{line.name}=={versions[line.name]}")
            module = use.name.partition(".")[0]
            changes.append(Change.added(line, f"{use.origin} imports {module}."))
    return changes


def _loosened(
    requirements: Requirements, loose: Collection[Requirement], gone: Collection[Requirement]
) -> Requirements:
    """Return the requirements without the versions of `loose`, and without `gone`."""
    items = (_bare(x) if x in loose else x for x in requirements.items if x not in gone)
    constraints = (line for line in requirements.constraints if line not in loose)
    return replace(requirements, items=tuple(items), constraints=tuple(constraints))


def _bare(line: Requirement) -> Requirement:
    if line.is_direct:
        return line
    parsed = Parsed(line.text)
    parsed.specifier = SpecifierSet()
    return replace(line, text=str(parsed))


def _place(line: Requirement) -> str:
    """Return the URL of a direct line, or else text that no explanation holds."""
    found = re.search(r"\w+://[^\s@#]+", line.text)
    return found[0] if found else "\0"


def _first_line(error: NoSolution) -> str:
    """Return the start of the resolver's explanation, without its conclusion."""
    first = str(error).partition("\n")[0]
    return re.sub(r",? we can conclude that (your )?requirements are unsatisfiable", "", first)[
        :400
    ]

"""Finding a version of every package for a candidate, with the fewest of the project's pins moved.

If the pins contradict each other, all become preferences at once, so that one resolution finds
every contradiction. Each pin that moved is then enforced again, in case fewer moves would do.
"""

from __future__ import annotations

import re
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from tfrecipes.knowledge.installs import lock_for
from tfrecipes.knowledge.user_requirements import install_with_requirements
from tfrecipes.model import Lock, Requirement, Requirements, Tie
from tfrecipes.model.requirements import project_name
from tfrecipes.projects import optional
from tfrecipes.projects.availability import allows
from tfrecipes.projects.changes import ADD, EARLIER, LATER, LEAVE_OUT, Change, Move, shown
from tfrecipes.projects.choice import Candidate, has_keras_3
from tfrecipes.projects.facts import Project, Use
from tfrecipes.projects.needs import without_versions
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
class Versions:
    """The project's packages as they will be installed."""

    requirements: Requirements
    changes: tuple[Change, ...]
    #: The version of each package. For a plan, only of TensorFlow's and of the project's own.
    by_name: Mapping[str, str]
    #: The packages that TensorFlow itself depends on.
    of_tensorflow: Collection[str]

    @property
    def on_top(self) -> Requirements:
        """Return the requirements for a TensorFlow that fixes its dependencies' versions itself."""
        others = (x for x in self.requirements.constraints if x.name not in self.of_tensorflow)
        return replace(self.requirements, constraints=tuple(others))


def foreseen(project: Project, candidate: Candidate, wheel: Wheel, index: Index | None) -> Versions:
    """Return what the tables and the index's lists show, without resolving anything."""
    candidate = _with_keras_2(project, candidate)
    needs = candidate.needs
    shipped = _shipped(lock_for("", wheel, candidate.python))
    absent = _absent(candidate, wheel, index)
    moved = {x: why for x, why in candidate.conflicts.items() if x not in absent and x.specifier}
    changes = [Change.left_out(line, why) for line, why in absent.items()]
    changes += [Change.moved(line, "", why) for line, why in moved.items()]

    preferences = Preferences(candidate, index, _main_names(project), shipped) if index else None
    added = {line: use for line, use in needs.undeclared.items() if line not in absent}
    extras = []
    for line, use in needs.optional.items():
        if line.name in shipped:
            continue
        if why := optional.why_not(line, use, preferences):
            changes.append(optional.left_out(line, use, why))
        else:
            added[line] = use
            extras.append(line)
    changes += _additions(added, needs.requirements.ties, shipped, {})

    requirements = _loosened(needs.requirements, moved, absent)
    requirements = replace(requirements, items=(*requirements.items, *extras))
    by_name = {**shipped, wheel.package: wheel.version}
    for line in requirements.items:
        if preferences and not line.is_direct and (first := preferences.first_choice(line.name)):
            by_name[line.name] = str(first.version)
    return Versions(requirements, (*needs.changes, *changes), by_name, shipped)


class Search:
    """The search for one candidate's versions."""

    def __init__(
        self,
        project: Project,
        candidate: Candidate,
        wheel: Wheel,
        index: Index,
        resolver: Resolver,
        fixed: Collection[Requirement] = (),
        moves: Sequence[Move] = (),
    ) -> None:
        """`fixed` are the lines of the user's own `--requirements`, which never move.

        `moves` are the repairs of what failed in earlier rounds.
        """
        self.candidate = candidate = _with_keras_2(project, candidate)
        self.wheel = wheel
        self.resolver = resolver
        self.fixed = fixed
        self.moves = moves
        self.lock = lock_for("", wheel, candidate.python)
        self.shipped = _shipped(self.lock)

        # This adds a tie for each name that a folder or an extra index lists.
        needs = candidate.needs
        wanted = replace(needs.requirements, items=(*needs.requirements.items, *needs.optional))
        asked = with_firm_ties(wanted, self.shipped, resolver.ctx, resolver.target)
        self.ties = asked.ties
        preferred = index
        if asked.ties or private_extras(asked.options):
            preferred = PrivateFirst(asked, self.shipped, resolver.ctx)
        self.preferences = Preferences(candidate, preferred, _main_names(project), self.shipped)

        #: The lines that are only preferences now, and those that are left out, with the reasons.
        self.loose = _not_in(fixed, candidate.conflicts)
        self.dropped = _not_in(fixed, _absent(candidate, wheel, index))
        #: What the search itself asks for, beside the project's lines.
        self.extra_items: list[Requirement] = []
        self.extra_constraints: list[Requirement] = []
        self.unbuildable: list[str] = []
        #: Undeclared imports that turn out to come with a declared package, under another name.
        self.needless: list[Requirement] = []
        self.versions: dict[str, str] = {}
        for move in moves:
            self._apply(move)

    def run(self) -> Versions:
        """Return the version of every package, or raise `NoSolution`."""
        needs = self.candidate.needs
        self.preferences.learn([*self.shipped, *(line.name for line in needs.requirements.items)])
        versions = self._resolve_at_date()
        for line, use in needs.undeclared.items():
            if _is_given(use, versions.keys() - {line.name}):
                self.needless.append(line)
        if self._move_fewer(versions) or self.needless:
            versions = self._resolve_at_date()
        self.versions = versions
        optional_changes = self._add_optional()
        return self._result(optional_changes)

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

    def _apply(self, move: Move) -> None:
        lines = [
            x for x in self.candidate.needs.lines if x.name == move.package and x not in self.fixed
        ]
        if move.kind == ADD:
            self.extra_items.append(Requirement.of(move.package))
        elif move.kind == LEAVE_OUT:
            self.dropped.update(dict.fromkeys(lines, move.reason))
        else:
            sign = "<=" if move.kind == EARLIER else ">="
            self.extra_constraints.append(Requirement.of(f"{move.package}{sign}{move.version}"))
            self.preferences.prefer(move.package, move.version)
            self.loose.update(dict.fromkeys(lines, move.reason))

    # Resolving

    def _resolve_at_date(self) -> dict[str, str]:
        """Resolve until every package that turns up has had its preference considered."""
        for _ in range(_ROUNDS):
            versions = self._resolve_relaxing()
            if not (self.preferences.learn(versions) or self.preferences.skip_too_old(versions)):
                break
        return versions

    def _resolve_relaxing(self) -> dict[str, str]:
        for _ in range(_ROUNDS):
            try:
                return self._resolve(self.loose)
            except NoSolution as error:
                if not self._relax(error):
                    raise
        return self._resolve(self.loose)

    def _resolve(
        self,
        loose: Collection[Requirement],
        items: Iterable[Requirement] = (),
        constraints: Iterable[Requirement] = (),
    ) -> dict[str, str]:
        left = _loosened(self.candidate.needs.requirements, loose, [*self.dropped, *self.needless])
        asked = replace(
            left,
            items=(*left.items, *self.extra_items, *items),
            constraints=(*left.constraints, *self.extra_constraints, *constraints),
            ties=self._ties(),
        )
        install, _ = install_with_requirements(self.lock, self.wheel, asked)
        assert isinstance(install.lock, Lock) and install.extra is not None
        wanted = tuple(bound.text for bound in install.lock.bounds)
        request = LockRequest(install.lock, wanted, install.extra, self.preferences.pins)
        return request.versions(self.resolver)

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
        if any(mentions(why, move.package) and not move.is_vital for move in self.moves):
            return False
        needs = self.candidate.needs
        lines = [x for x in needs.lines if x not in self.fixed and x not in self.dropped]
        firm = [line for line in lines if line.specifier and line not in self.loose]
        if error.unbuildable:
            name, version = error.unbuildable
            if self.preferences.learn([name]):  # The version of the project's day may build.
                return True
            if version and self.unbuildable.count(name) < _BUILDS:
                self.unbuildable.append(name)
                self.extra_constraints.append(Requirement.of(f"{name}!={version}"))
                self.loose.update({line: why for line in lines if line.name == name})
                return True
        elif firm:
            for line in firm:
                self.loose[line] = why if mentions(why, line.name) else ""
            return True

        named = [x for x in lines if x in needs.requirements.items and _is_named_in(why, x)]
        if named:  # An explanation starts from the package that is at fault.
            self.dropped[min(named, key=lambda line: why.find(line.name))] = why
        return bool(named)

    def _moved(self, versions: Mapping[str, str]) -> list[Requirement]:
        present = [line for line in self.loose if line.name in versions]
        return [line for line in present if not allows(line, versions[line.name])]

    def _move_fewer(self, versions: Mapping[str, str]) -> bool:
        """Enforce each moved pin again where that moves fewer in all. Return whether any was."""
        deadline = time.monotonic() + _SECONDS_TO_IMPROVE
        loose_before = len(self.loose)
        repaired = {move.package for move in self.moves}
        for line in self._moved(versions):
            is_known_to_fail = line in self.candidate.conflicts or line.name in repaired
            if is_known_to_fail or time.monotonic() > deadline:
                continue
            try:
                other = self._resolve(self.loose.keys() - {line})
            except NoSolution as error:
                if line.name not in self.unbuildable:
                    self.loose[line] = _first_line(error)
                continue
            instead = [x for x in self._moved(other) if x not in self._moved(versions)]
            if len(self._moved(other)) < len(self._moved(versions)):
                del self.loose[line]
                self.loose.update(dict.fromkeys(instead, f"It contradicts {shown(line)}."))
                versions = other
            elif instead:
                self.loose[line] = f"It contradicts {', '.join(map(shown, instead))}."
        return len(self.loose) < loose_before

    # What only side or optional code imports

    def _add_optional(self) -> list[Change]:
        """Add each such package that disturbs nothing. Return a change for each of the others."""
        unwanted = {move.package: move.reason for move in self.moves if move.kind == LEAVE_OUT}
        changes = []
        waiting = {}
        for line, use in self.candidate.needs.optional.items():
            if line.name in self.versions or _is_given(use, self.versions):
                continue
            if why := unwanted.get(line.name) or optional.why_not(line, use, self.preferences):
                changes.append(optional.left_out(line, use, why))
            else:
                waiting[line] = use
        # They mostly all fit, and one resolution is much quicker than one for each.
        if len(waiting) > 1 and not self._try_adding(list(waiting)):
            return changes
        for line, use in waiting.items():
            if why := self._try_adding([line]):
                changes.append(optional.left_out(line, use, why))
        return changes

    def _try_adding(self, lines: Sequence[Requirement]) -> str:
        """Add these packages if nothing else has to move. Otherwise return why they were not."""
        settled = _pins(self.versions)
        bare = [without_versions(line) for line in lines]
        for _ in range(_ROUNDS):
            try:
                versions = self._resolve(self.loose, bare, settled)
            except NoSolution:
                return "It does not fit the other packages."
            if not (self.preferences.learn(versions) or self.preferences.skip_too_old(versions)):
                break
        new = {name: version for name, version in versions.items() if name not in self.versions}
        if why := optional.why_not_with(new, self.preferences):
            return why
        self.extra_items += bare
        self.versions = versions
        return ""

    def _result(self, optional_changes: Sequence[Change]) -> Versions:
        needs = self.candidate.needs
        versions = self.versions
        moved = self._moved(versions)
        gone = [*self.dropped, *self.needless]

        changes = [Change.left_out(line, why) for line, why in self.dropped.items()]
        for line in moved:
            why = self.loose[line] or "It contradicts the release or another pin."
            changes.append(Change.moved(line, versions[line.name], why))
        for move in self.moves:
            is_pinned = any(line.name == move.package for line in moved)
            if move.package in versions and move.kind in (ADD, EARLIER, LATER) and not is_pinned:
                changes.append(replace(move, version=versions[move.package]).change)
        added = {line: use for line, use in needs.undeclared.items() if line not in gone}
        for line, use in needs.optional.items():
            if without_versions(line) in self.extra_items:
                added[line] = use
        changes += _additions(added, needs.requirements.ties, self.shipped, versions)
        changes += optional_changes
        changes += [Change("built", text.split()[0], text) for text in self.resolver.built]

        kept = _loosened(needs.requirements, moved, gone)
        direct = {line.name for line in kept.items if line.is_direct}
        places = [line for line in kept.constraints if line.is_direct]
        pins = [pin for pin in _pins(versions) if pin.name not in direct]
        requirements = replace(
            kept,
            items=(*kept.items, *self.extra_items),
            constraints=(*places, *pins),
            ties=self._ties(),
        )
        return Versions(
            requirements, (*needs.changes, *dict.fromkeys(changes)), versions, self.shipped
        )


def _with_keras_2(project: Project, candidate: Candidate) -> Candidate:
    """Add tf-keras if the main code asks for Keras 2, and the release would bring Keras 3."""
    needs = candidate.needs
    asking = [file for file in project.code.main_files if file.wants_keras_2]
    if not asking or not has_keras_3(candidate.release):
        return candidate
    if any(line.name == "tf-keras" for line in needs.requirements.items):
        return candidate
    line = Requirement("tf-keras", "tf-keras", asking[0].path, reason="sets TF_USE_LEGACY_KERAS")
    needs = replace(
        needs,
        requirements=replace(needs.requirements, items=(*needs.requirements.items, line)),
        undeclared={**needs.undeclared, line: Use("tf_keras", asking[0].path)},
        optional={each: use for each, use in needs.optional.items() if each.name != line.name},
    )
    return replace(candidate, needs=needs)


def _main_names(project: Project) -> list[Use]:
    return [use for use in project.code.names if not use.side]


def _shipped(lock: Lock) -> dict[str, str]:
    return {entry.name: entry.version for entry in shipped_pins(lock) if entry.version}


def _pins(versions: Mapping[str, str]) -> list[Requirement]:
    pins = []
    for name, version in versions.items():
        if name not in releases.OF_ONE_RELEASE:
            pins.append(Requirement(name, f"{name}=={version}", "the project's versions"))
    return pins


def _not_in(
    fixed: Collection[Requirement], reasons: Mapping[Requirement, str]
) -> dict[Requirement, str]:
    return {line: why for line, why in reasons.items() if line not in fixed}


def _is_given(use: Use, packages: Collection[str]) -> bool:
    return any(project_name(name) in packages for name in import_names.providers(use.name))


def _absent(candidate: Candidate, wheel: Wheel, index: Index | None) -> dict[Requirement, str]:
    """Return the lines that cannot be installed in any version, with the reasons."""
    supplied = releases.supplied(wheel.version)
    target = candidate.target
    ties = candidate.needs.requirements.ties
    absent = {}
    for line in candidate.needs.requirements.items:
        if line.is_direct:
            continue
        published = index.versions(line.name) if index else ()
        if line.name in supplied:
            absent[line] = supplied[line.name]
        elif why := refusal_of(line.name, ties):
            absent[line] = why
        elif index is None:
            continue
        elif not published:
            tie = tie_of(line.name, ties)
            where = f"Its index, {redact(tie.index)}," if tie else "The package index"
            absent[line] = f"{where} has no such package."
        elif not any(x.has_source(target.python) or x.has_wheel(target) for x in published[::-1]):
            absent[line] = f"It has no version for Python {target.python} on {target.platform}."
    return absent


def _additions(
    added: Mapping[Requirement, Use],
    ties: Iterable[Tie],
    shipped: Collection[str],
    versions: Mapping[str, str],
) -> list[Change]:
    """Return a change for each undeclared import, unless TensorFlow brings it anyway."""
    changes = []
    for tie in ties:
        if tie.refusal and tie.name in shipped:
            text = (
                f"Added {tie.name} from the index, in place of {tie.origin}: TensorFlow needs it."
            )
            changes.append(Change("added", tie.name, text))
    for line, use in added.items():
        if line.name in shipped:
            continue
        reason = line.reason or f"imports {use.top_level}"
        if line.name in versions:
            line = replace(line, text=f"{line.name}=={versions[line.name]}")
        changes.append(Change.added(line, f"{use.origin} {reason}."))
    return changes


def _loosened(
    requirements: Requirements, loose: Collection[Requirement], gone: Collection[Requirement]
) -> Requirements:
    """Return the requirements without the versions of `loose`, and without `gone`."""
    items = []
    for line in requirements.items:
        if line not in gone:
            items.append(without_versions(line) if line in loose else line)
    constraints = [x for x in requirements.constraints if x not in loose and x not in gone]
    return replace(requirements, items=tuple(items), constraints=tuple(constraints))


def _is_named_in(explanation: str, line: Requirement) -> bool:
    """Return whether the resolver's explanation has the line's name, or its URL."""
    url = re.search(r"\w+://[^\s@#]+", line.text)
    return mentions(explanation, line.name) or (url is not None and url[0] in explanation)


def _first_line(error: NoSolution) -> str:
    """Return the start of the resolver's explanation, without its conclusion."""
    first = str(error).partition("\n")[0]
    conclusion = r",? we can conclude that (your )?requirements are unsatisfiable"
    return re.sub(conclusion, "", first)[:400]

"""The rounds of one project's repair: what has been tried, which was best, and what comes next."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from tfrecipes.projects import choice
from tfrecipes.projects.changes import ADD, Move
from tfrecipes.projects.choice import Candidate
from tfrecipes.projects.facts import Project
from tfrecipes.projects.repair import Installed, Repairs
from tfrecipes.projects.verdict import Verdict
from tfrecipes.system.home import cache
from tfrecipes.system.schemas import Invalid, structure
from tfrecipes.system.storage import key_of, read_json, write_json

#: How many environments are tried for one project.
MAX_ROUNDS = 5
#: How many of those may have another TensorFlow, each of which is a large download.
_MAX_RELEASES = 3


@dataclass(frozen=True, eq=False)
class Attempt:
    """A candidate, with the repairs that have been made to its packages."""

    candidate: Candidate
    moves: tuple[Move, ...] = ()

    def with_moves(self, moves: Sequence[Move]) -> Attempt:
        """Return the attempt with these moves too. Each replaces any earlier one of its package."""
        packages = {move.package for move in moves}
        # A package that a repair added must stay, to be moved.
        kept = [move for move in self.moves if move.package not in packages or move.kind == ADD]
        return replace(self, moves=(*kept, *moves))


@dataclass(frozen=True)
class Round:
    """An attempt that got as far as the project's proof."""

    attempt: Attempt
    verdict: Verdict
    installed: Installed
    repairs: Repairs

    @property
    def errors(self) -> set[str]:
        return {failure.error for failure, _ in self.verdict.failures_to_repair()}


class Rounds:
    def __init__(
        self,
        ranked: Sequence[Candidate],
        first_installable: Callable[[Iterable[Candidate]], Candidate | None],
    ) -> None:
        self._ranked = ranked
        self._first_installable = first_installable
        self._rounds: list[Round] = []
        self._count = 1
        #: Every candidate so far, in order.
        self.candidates: list[Candidate] = []

    def begin(self, attempt: Attempt) -> None:
        if all(attempt.candidate.label != each.label for each in self.candidates):
            self.candidates.append(attempt.candidate)

    def record(self, round: Round) -> None:
        """Add a round. One that is run again keeps its place, because ties go to the earlier."""
        for place, each in enumerate(self._rounds):
            if each.attempt is round.attempt:
                self._rounds[place] = round
                return
        self._rounds.append(round)

    def forget(self, attempt: Attempt) -> None:
        self._rounds = [each for each in self._rounds if each.attempt is not attempt]

    @property
    def best(self) -> Round | None:
        """Return the round that came nearest to running the project."""
        best = None
        errors_so_far: set[str] = set()
        for each in self._rounds:
            if best is None or each.verdict.distance < best.verdict.distance:
                best = each
            elif each.verdict.distance == best.verdict.distance and each.verdict.is_refused:
                # A new error in place of the old one means that the program got further.
                is_same_release = each.attempt.candidate is best.attempt.candidate
                if is_same_release and not each.errors <= errors_so_far:
                    best = each
            errors_so_far |= each.errors
        return best

    def next_attempt(self) -> Attempt | None:
        """Return an attempt that could do better than the best so far, while rounds are left."""
        best = self.best
        if self._count >= MAX_ROUNDS:
            return None
        if best is None:
            attempt = self._other_release(keep_pins=True)
        else:
            attempt = self._repaired(best)
        if attempt:
            self._count += 1
        return attempt

    def _repaired(self, best: Round) -> Attempt | None:
        if moves := best.repairs.after_proof(best.verdict, best.installed):
            return best.attempt.with_moves(moves)
        if not best.verdict.is_refused:
            return None

        # No package can move, so TensorFlow does, if it is a party to what failed.
        for failure, is_fatal in best.verdict.failures_to_repair():
            parties = best.repairs.blames_tensorflow(failure, best.installed)
            if is_fatal and parties:
                # The project's pin gives way only if its own code asks for what that release lacks.
                is_own_fault = parties.lacks_name and not parties.user
                return self._other_release(keep_pins=not is_own_fault)
        return None

    def _other_release(self, *, keep_pins: bool) -> Attempt | None:
        if len(self.candidates) >= _MAX_RELEASES:
            return None
        others = choice.after(self.candidates, self._ranked, keep_pins=keep_pins)
        candidate = self._first_installable(others)
        return Attempt(candidate) if candidate else None


@dataclass(frozen=True)
class Remembered:
    """Where the rounds for a project ended, so that the next `setup` starts there."""

    release: str
    python: str
    moves: tuple[Move, ...]


def remember(project: Project, first: Candidate, attempt: Attempt) -> None:
    ended = Remembered(attempt.candidate.release, attempt.candidate.python, attempt.moves)
    write_json(_memory(project, first), asdict(ended))


def recall(
    project: Project, ranked: Sequence[Candidate], first: Candidate, *, exactly: bool
) -> Attempt | None:
    """Return the attempt at which an earlier run ended, if the project's needs are as they were."""
    try:
        ended = structure(read_json(_memory(project, first)), Remembered)
    except Invalid:
        return None
    # The user may since have installed what a failed build lacked.
    moves = tuple(move for move in ended.moves if exactly or not move.after_failed_build)
    for candidate in ranked:
        if (candidate.release, candidate.python) == (ended.release, ended.python):
            return Attempt(candidate, moves)
    return None


def _memory(project: Project, first: Candidate) -> Path:
    lines = [line.text for line in first.needs.lines]
    imports = [use.name for use in project.code.imports if not use.side]
    key = key_of(str(project.folder), first.label, first.target, first.day, lines, imports)
    return cache("repairs") / f"{key}.json"

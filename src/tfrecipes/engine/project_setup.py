"""`setup --project`: choose for the project, install, prove, and on failure try the next choice."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from tfrecipes.engine.actions.projects import NotProven, ProveProject
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.engine.choosing import choose_recipe, run_or_use_cpu
from tfrecipes.engine.preview import Preview
from tfrecipes.engine.running import Additions, Finished, RunFlags, with_python_of_env
from tfrecipes.envs import environments
from tfrecipes.knowledge.installs import NoWheel
from tfrecipes.machines.pythons import ensure_python
from tfrecipes.model import Install, Machine, Problem, Requirement, Step, StepFailed, Unsupported
from tfrecipes.projects import checking, choice, needs, repair
from tfrecipes.projects.choice import Candidate
from tfrecipes.projects.facts import Project
from tfrecipes.projects.report import Report
from tfrecipes.resolve.index import Index, IndexUnreachable
from tfrecipes.resolve.resolver import NoSolution, Resolver
from tfrecipes.resolve.tied_indexes import TiedIndex
from tfrecipes.system.work_context import Reporter, WorkContext
from tfrecipes.tables import releases
from tfrecipes.tables.releases import Wheel

ATTEMPTS = 3
_NO_DATES = "The package index gives no upload dates, so unpinned packages are not of its date."


@dataclass
class ProjectSetup:
    project: Project
    #: The install options that the user gave, by name.
    options: Mapping[str, Any]
    flags: RunFlags
    machine: Machine
    reporter: Reporter
    #: `--prove`, `--force` and `--gpu`.
    command: str = ""
    force: bool = False
    gpu: bool = True
    _failures: list[tuple[Candidate, StepFailed]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.options = with_python_of_env("install-cpu", self.options, self.flags.env)
        self.tf, self.python = self.options.get("tf", ""), self.options.get("python", "")
        theirs = self.options.get("requirements")
        self.fixed: tuple[Requirement, ...] = (*theirs.items, *theirs.constraints) if theirs else ()
        self.project = checking.with_flags(self.project, theirs, self.command)
        self.notes = checking.reading_notes(self.project)
        self.only_plans = self.flags.plan or bool(self.flags.machine)

    def run(self) -> tuple[Preview | Finished, Report]:
        named = bool(self.tf or self.options.get("lock"))
        checking.require_usable(self.project, named_release=named, force=self.force)
        folder, env = self.project.folder, self.flags.env
        with ExitStack() as held:
            if self.only_plans:
                env = env or environments.name_for(folder)
            else:
                env = held.enter_context(environments.reserved(folder, env, self.reporter.note))
            if not self.flags.fresh:
                environments.refuse_if_anothers(folder, env)
            self.flags = replace(self.flags, env=env)
            return self._choose_and_install()

    def _choose_and_install(self) -> tuple[Preview | Finished, Report]:
        if self.options.get("lock"):
            recipe = choose_recipe(self.machine, self.options, env=self.flags.env, gpu=self.gpu)
            return self._install(recipe, self.options, Report.of_lock(self.project, self.notes))
        self._rank()
        candidate: Candidate | None = self._best
        while candidate:
            try:
                return self._attempt(candidate)
            except _OtherRelease as wanted:
                self.project = checking.with_line(self.project, wanted.line)
                self._rank()
                candidate = self._best
            except StepFailed as error:
                if not _depends_on_the_choice(error):
                    raise
                self._failures.append((candidate, error))
                candidate = self._next(error)
        raise self._last_word()

    @cached_property
    def _ctx(self) -> WorkContext:
        if self.only_plans:
            return WorkContext(self.reporter)
        return WorkContext.for_task("setup", self.reporter, self.flags.mirror)

    @cached_property
    def _index(self) -> Index | None:
        """Return the package index. A plan can do without it."""
        options, ties = needs.index_settings(self.project)
        index = TiedIndex(options, ties, self._ctx)
        try:
            if ties:  # Each of their indexes may be out of reach too.
                index.prefetch(x.name for each in self.project.declarations for x in each.items)
            if not any(each.day for each in index.versions("six")):
                self.notes.append(_NO_DATES)
        except IndexUnreachable:
            if not self.only_plans:
                raise
            self.notes.append(
                "The package index is out of reach, so this is from the tables alone."
            )
            return None
        return index

    def _rank(self) -> None:
        if self._index:
            self.project = checking.dated_by_pins(self.project, self._index)
        self._every = choice.ranked(self.project, self.machine, self._index, self.tf, self.python)
        # If nothing can be installed, the first choice is the one to explain why.
        self._best = self._first_installable(self._every) or self._every[0]

    def _first_installable(self, candidates: Iterable[Candidate]) -> Candidate | None:
        for candidate in candidates:
            try:
                self._recipe(candidate)
            except (Unsupported, NoWheel):
                continue
            return candidate
        return None

    def _pair(self, candidate: Candidate) -> dict[str, Any]:
        others = {name: value for name, value in self.options.items() if name != "requirements"}
        return {**others, "tf": candidate.release, "python": candidate.python}

    def _recipe(self, candidate: Candidate) -> str:
        return choose_recipe(self.machine, self._pair(candidate), gpu=self.gpu)

    def _attempt(self, candidate: Candidate) -> tuple[Preview | Finished, Report]:
        recipe, options = self._recipe(candidate), self._pair(candidate)
        self.reporter.note(f"Recipe: {recipe}, for {candidate.label}")
        if self.only_plans:
            repaired = repair.foreseen(candidate, self._wheel(candidate), self._index)
        else:
            with self.reporter.step("versions", "Choose a version of each package"):
                repaired = self._repair(candidate)
        actions = catalogue().plan(recipe, self.machine, options).actions()
        # A recipe that installs no pip lock brings its own builds of TensorFlow's dependencies.
        has_lock = any(isinstance(action, Install) and action.lock for action in actions)
        options["requirements"] = repaired.requirements if has_lock else repaired.on_top
        tried = [each for each, _ in self._failures]
        asked = (self.tf, self.python)
        report = Report.of(self.project, candidate, self._every, tried, asked, repaired, self.notes)
        return self._install(recipe, options, report)

    def _wheel(self, candidate: Candidate) -> Wheel:
        wheels = releases.cpu_wheels(self.machine.os, self.machine.arch)
        same = [wheel for wheel in wheels if wheel.version == candidate.release]
        return (
            same[0]
            if same
            else replace(wheels[-1], package="tensorflow", version=candidate.release)
        )

    def _repair(self, candidate: Candidate) -> repair.Repaired:
        assert self._index is not None
        python = ensure_python(candidate.python, self._ctx)
        resolver = Resolver(candidate.python, candidate.target, python, ctx=self._ctx)
        search = repair.Repair(
            self.project, candidate, self._wheel(candidate), self._index, resolver, self.fixed
        )
        repaired = search.run()
        is_open = not (self.tf or candidate.needs.tensorflow or self._failures)
        if is_open and (line := search.release_that_a_pin_needs()):
            raise _OtherRelease(line)
        return repaired

    def _install(
        self, recipe: str, options: Mapping[str, Any], report: Report
    ) -> tuple[Preview | Finished, Report]:
        if not self.only_plans:
            self.reporter.note("\n".join(report.lines()))
        action = ProveProject(self.project, self.command, self.force, report.as_json())
        more = Additions(steps=(Step("project", "Prove that the project's code runs", (action,)),))
        outcome = run_or_use_cpu(
            recipe, options, self.flags, self.reporter, self.machine, more=more
        )
        return outcome, report

    def _next(self, error: StepFailed) -> Candidate | None:
        """Return the candidate to try after a failure, if another could do better."""
        is_hopeless = isinstance(error, NotProven) and not error.verdict.may_pass_elsewhere
        if is_hopeless or len(self._failures) == ATTEMPTS:
            return None
        tried = [each for each, _ in self._failures]
        following = self._first_installable(choice.after(tried, self._every))
        if following:
            self.reporter.note(f"{tried[-1].label} failed: {error.problems[0].cause}")
        return following

    def _last_word(self) -> StepFailed:
        """Return the failure that came nearest to working, with what else was tried."""
        candidate, error = min(self._failures, key=lambda failure: _severity(failure[1]))
        others = [each.label for each, _ in self._failures if each is not candidate]
        cause = f"{self.project.folder.name} does not run with {candidate.label}."
        if others:
            cause += f" It also failed with {' and '.join(others)}."
        fix = "Change what this names, or choose with --tf, --python or --date."
        if isinstance(error, NotProven):
            flags = f"--force --tf {candidate.release} --python {candidate.python}"
            fix = f"To have that environment anyway, add: {flags}"
        error.problems = (*error.problems, Problem(cause, fix))
        error.log = error.log or self._ctx.log
        return error


class _OtherRelease(Exception):
    """One of the project's pins needs another TensorFlow, which the project leaves open."""

    def __init__(self, line: Requirement) -> None:
        self.line = line


def _depends_on_the_choice(error: StepFailed) -> bool:
    """Return False for a failure that any candidate would meet, such as a full disk."""
    if isinstance(error, (NoSolution, NotProven)) or error.step == "smoke":
        return True
    return bool(re.search("Failed to (download and )?build", str(error)))


def _severity(error: StepFailed) -> tuple[int, int]:
    return (0, len(error.verdict.blocking)) if isinstance(error, NotProven) else (1, 0)

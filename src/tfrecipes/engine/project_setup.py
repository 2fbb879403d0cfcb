"""`setup --project`: choosing for a project, and choosing again if its proof fails."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property

from tfrecipes.engine import pipeline
from tfrecipes.engine.actions.projects import NotProven, ProveProject
from tfrecipes.engine.choosing import SetupChooser, best_recipe, fitting_plan, with_python_of_env
from tfrecipes.engine.pipeline import Finished
from tfrecipes.engine.preview import Preview
from tfrecipes.engine.request import Choice, Chooser, Request
from tfrecipes.envs import environments
from tfrecipes.knowledge.installs import NoWheel
from tfrecipes.machines.pythons import ensure_python
from tfrecipes.model import Install, Problem, Step, StepFailed, Unsupported
from tfrecipes.model.problems import BUILD_FAILED, SMOKE_FAILED
from tfrecipes.projects import checking, choice, needs, repair
from tfrecipes.projects.choice import Candidate
from tfrecipes.projects.facts import Project
from tfrecipes.projects.report import Report
from tfrecipes.resolve.index import Index, IndexUnreachable
from tfrecipes.resolve.resolver import NoSolution, Resolver
from tfrecipes.resolve.tied_indexes import TiedIndex
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tables import releases
from tfrecipes.tables.releases import Wheel

ATTEMPTS = 3
_NO_DATES = "The package index gives no upload dates, so unpinned packages are not of its date."
_NO_INDEX = "The package index is out of reach, so this is from the tables alone."


def set_up_project(
    project: Project, request: Request, command: str, force: bool
) -> tuple[Preview | Finished, Report]:
    """Plan or make the project's environment. `command` is `--prove`."""
    request = with_python_of_env(request)
    selection, flags = request.selection, request.flags
    project = checking.with_flags(project, selection.requirements, command)
    names_release = bool(selection.release or selection.lock)
    checking.require_usable(project, named_release=names_release, force=force)

    with ExitStack() as held:
        if flags.only_plans:
            env = flags.env or environments.name_for(project.folder)
        else:
            reservation = environments.reserved(project.folder, flags.env, request.reporter.note)
            env = held.enter_context(reservation)
        if not flags.fresh:
            environments.refuse_other_projects(project.folder, env)
        request = replace(request, flags=replace(flags, env=env))
        chooser = ProjectChooser(project, request, command, force)
        outcome = pipeline.plan_or_run(chooser, request.flags, request.reporter)
    return outcome, chooser.report


class ProjectChooser(Chooser):
    """Goes through the project's candidates, the best first."""

    #: What was chosen last, and why.
    report: Report

    def __init__(self, project: Project, request: Request, command: str, force: bool) -> None:
        self.project = project
        self.request = request
        self.command = command
        self.force = force
        self.notes = checking.reading_notes(project)
        self._ranked: list[Candidate] = []
        self._candidate: Candidate | None = None
        self._failures: list[tuple[Candidate, StepFailed]] = []
        #: Plans the present candidate, once its versions are settled.
        self._setup: SetupChooser | None = None

    def choose(self) -> Choice:
        if self._setup is None:
            self._setup = self._settle_lock() if self.request.selection.lock else self._settle()
            if not self.request.flags.only_plans:
                self.request.reporter.note("\n".join(self.report.lines()))
        chosen = self._setup.choose()
        action = ProveProject(self.project, self.command, self.force, self.report.as_json())
        proof = Step("project", "Prove that the project's code runs", (action,))
        return replace(chosen, plan=replace(chosen.plan, steps=(*chosen.plan.steps, proof)))

    def rule_out(self, failure: StepFailed) -> None:
        if self._setup and self._setup.fall_back_to_cpu(failure):
            return
        failed = self._candidate
        if failed is None or not _depends_on_the_choice(failure):
            raise failure
        self._failures.append((failed, failure))
        is_hopeless = isinstance(failure, NotProven) and not failure.verdict.may_pass_elsewhere
        if is_hopeless or len(self._failures) == ATTEMPTS:
            raise self._best_failure()

        self._setup = None
        self._candidate = self._first_installable(choice.after(self._tried, self._ranked))
        if self._candidate is None:
            raise self._best_failure()
        self.request.reporter.note(f"{failed.label} failed: {failure.problems[0].cause}")

    @property
    def _tried(self) -> list[Candidate]:
        return [candidate for candidate, _ in self._failures]

    @cached_property
    def _ctx(self) -> WorkContext:
        return self.request.context("setup")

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
            if not self.request.flags.only_plans:
                raise
            self.notes.append(_NO_INDEX)
            return None
        return index

    def _settle_lock(self) -> SetupChooser:
        """The user's lock has every version already."""
        self.report = Report.of_lock(self.project, self.notes)
        return SetupChooser(self.request, best_recipe(self.request))

    def _settle(self) -> SetupChooser:
        """Choose a version of every package for the present candidate."""
        candidate = self._candidate = self._candidate or self._best_candidate()
        request = self._request_for(candidate)
        recipe = best_recipe(request)
        request.reporter.note(f"Recipe: {recipe}, for {candidate.label}")
        asked = self.request.selection

        if request.flags.only_plans:
            repaired = repair.foreseen(candidate, self._wheel(candidate), self._index)
        else:
            with request.reporter.step("versions", "Choose a version of each package"):
                search = self._search(candidate)
                repaired = search.run()
                is_open = not (asked.release or candidate.needs.tensorflow or self._failures)
                needed = search.release_that_a_pin_needs() if is_open else None
            if needed:  # The project left the release open, and one of its pins does not.
                self.project = checking.with_line(self.project, needed)
                self._candidate = None
                return self._settle()

        self.report = Report.of(
            self.project,
            candidate,
            self._ranked,
            self._tried,
            (asked.release, asked.python),
            repaired,
            self.notes,
        )
        # A recipe that installs no pip lock brings its own builds of TensorFlow's dependencies.
        actions = fitting_plan(recipe, request).actions()
        has_lock = any(isinstance(action, Install) and action.lock for action in actions)
        requirements = repaired.requirements if has_lock else repaired.on_top
        selection = replace(request.selection, requirements=requirements)
        return SetupChooser(replace(request, selection=selection), recipe)

    def _best_candidate(self) -> Candidate:
        asked = self.request.selection
        if self._index:
            self.project = checking.dated_by_pins(self.project, self._index)
        self._ranked = choice.ranked(
            self.project, self.request.machine, self._index, asked.release, asked.python
        )
        # If nothing can be installed, the first choice is the one to explain why.
        return self._first_installable(self._ranked) or self._ranked[0]

    def _first_installable(self, candidates: Iterable[Candidate]) -> Candidate | None:
        for candidate in candidates:
            try:
                best_recipe(self._request_for(candidate))
            except (Unsupported, NoWheel):
                continue
            return candidate
        return None

    def _request_for(self, candidate: Candidate) -> Request:
        # The user's own requirements have become part of the project's.
        selection = replace(
            self.request.selection,
            release=candidate.release,
            python=candidate.python,
            requirements=None,
        )
        return replace(self.request, selection=selection)

    def _wheel(self, candidate: Candidate) -> Wheel:
        machine = self.request.machine
        wheels = releases.cpu_wheels(machine.os, machine.arch)
        for wheel in wheels:
            if wheel.version == candidate.release:
                return wheel
        return replace(wheels[-1], package="tensorflow", version=candidate.release)

    def _search(self, candidate: Candidate) -> repair.Repair:
        assert self._index is not None
        python = ensure_python(candidate.python, self._ctx)
        resolver = Resolver(candidate.python, candidate.target, python, ctx=self._ctx)
        theirs = self.request.selection.requirements
        fixed = (*theirs.items, *theirs.constraints) if theirs else ()
        wheel = self._wheel(candidate)
        return repair.Repair(self.project, candidate, wheel, self._index, resolver, fixed)

    def _best_failure(self) -> StepFailed:
        """Return the failure that came nearest to working, with what else was tried."""
        candidate, error = min(self._failures, key=lambda failure: _distance(failure[1]))
        others = [each.label for each in self._tried if each is not candidate]
        cause = f"{self.project.folder.name} does not run with {candidate.label}."
        if others:
            cause += f" It also failed with {' and '.join(others)}."
        fix = "Change what this names, or choose with --tf, --python or --date."
        if isinstance(error, NotProven):
            flags = f"--force --tf {candidate.release} --python {candidate.python}"
            fix = f"To have that environment anyway, add: {flags}"
        error.problems += (Problem(cause, fix),)
        error.log = error.log or self._ctx.log
        return error


def _depends_on_the_choice(error: StepFailed) -> bool:
    """Return False for a failure that any candidate would meet, such as a full disk."""
    if isinstance(error, (NoSolution, NotProven)):
        return True
    return error.has(SMOKE_FAILED) or error.has(BUILD_FAILED)


def _distance(error: StepFailed) -> float:
    """Return how far from working a failure was. One that reached the proof is the nearer."""
    if isinstance(error, NotProven):
        return len(error.verdict.blocking)
    return float("inf")

"""The one executor, which runs every plan for Invoke and Nox alike."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from tfrecipes.engine import actions
from tfrecipes.engine.actions import packages
from tfrecipes.engine.environment_build import EnvironmentBuild
from tfrecipes.engine.execution import Execution, starting_values
from tfrecipes.engine.receipts import StepTime
from tfrecipes.envs import environments, in_use, staging
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.user_changes import listed
from tfrecipes.model import (
    ENV,
    PYTHON,
    WORK,
    Action,
    BadInput,
    Environment,
    Install,
    Plan,
    Problem,
    RecipesError,
    Step,
    StepFailed,
    Unsupported,
)
from tfrecipes.model.actions import Check
from tfrecipes.model.refs import refs_in
from tfrecipes.system import keeping, work_folders
from tfrecipes.system.home import cache
from tfrecipes.system.storage import exclusive, using_home
from tfrecipes.system.work_folders import work_root


@dataclass(frozen=True)
class Request:
    """A request to run a recipe's plan, or part of it."""

    recipe: str
    #: The whole plan, with every `Use` resolved.
    plan: Plan
    #: The options that the plan was made with, for the receipt.
    options: object = None
    #: `--env`; empty for the plan's own name, or else the default environment.
    env: str = ""
    #: Stop after this step, and leave out those that it does not need.
    step: str = ""

    @property
    def selected(self) -> Plan:
        return self.plan.up_to(self.step) if self.step else self.plan


@dataclass
class _Progress:
    """The state that the stages of one run share."""

    request: Request
    run: Execution
    #: The locks that are held until the run ends.
    held: ExitStack
    #: Where the plan makes its environment, if it makes one.
    place: staging.Destination | None = None
    #: The existing environment that the plan works on, if it makes none.
    existing: Prefix | None = None
    #: The checks that have passed before any step.
    checked: Sequence[Check] = ()


def execute(request: Request, run: Execution) -> None:
    """Run a plan and record its results in `run.receipt`, which is stored even on failure."""
    receipt = run.receipt
    receipt.recipe, receipt.log = request.recipe, str(run.ctx.log)
    receipt.notes += request.plan.notes
    try:
        with using_home(run.ctx.reporter.note), ExitStack() as held:
            progress = _Progress(request, run, held)
            for stage in STAGES:
                stage(progress)
        receipt.ok = True
    except BaseException as error:
        receipt.error = str(error) or type(error).__name__
        with suppress(OSError):  # A full disk must not hide the error that it caused.
            receipt.store(run.machine, request.options)
        if isinstance(error, RecipesError):
            error.machine, error.data = run.machine, receipt.as_json()
        raise
    receipt.store(run.machine, request.options)


def choose_environment(progress: _Progress) -> None:
    """Find the environment that the plan works on, or a place for the one that it makes."""
    request = progress.request
    if not (refs_in(request.selected.own_steps) & {ENV, PYTHON} or request.selected.proves):
        return
    if request.plan.makes_environment:
        progress.place = staging.destination(request.env or request.plan.env or request.recipe)
        _check_python(progress.place, request.plan)
    else:
        progress.existing = environments.find(request.env, progress.run.ctx.reporter)
        progress.held.enter_context(in_use.running_in(progress.existing))


def check_requirements(progress: _Progress) -> None:
    """Run every check that needs no step's result, and report all that fail together."""
    run = progress.run
    cache()
    run.known.update(starting_values())
    checks = (action for action in progress.request.selected.actions() if isinstance(action, Check))
    progress.checked = [c for c in checks if not c.late and refs_in(c) <= run.known.keys()]
    _require(progress.checked, run)


def settle_locks(progress: _Progress) -> None:
    """Find or resolve each lock now, so that an unavailable one fails before any step runs."""
    request = progress.request
    for action in (request.plan if progress.place else request.selected).actions():
        if isinstance(action, Install) and action.lock is not None:
            packages.lock_file(action, progress.run)


def claim_folders(progress: _Progress) -> None:
    """Wait until no other run is using the work folder or the environment's destination."""
    request, run = progress.request, progress.run
    if WORK in refs_in(request.selected.own_steps):
        progress.held.enter_context(_in_work_folder(request.plan.work or request.recipe, run))
    if progress.place:
        progress.held.enter_context(exclusive(progress.place.path, run.ctx.reporter.note))


def run_steps(progress: _Progress) -> None:
    """Do the steps, and publish the environment that they make once it is proven."""
    request, run = progress.request, progress.run
    steps = [step for step in request.selected.own_steps if step.actions]
    do = partial(_do_steps, checked=progress.checked, run=run)
    if progress.place:
        EnvironmentBuild(request.recipe, request.plan, progress.place, steps, run, do).execute()
        return
    if progress.existing:
        run.point_at(progress.existing.path, progress.existing.name)
    do(steps)


STAGES = (choose_environment, check_requirements, settle_locks, claim_folders, run_steps)


@contextmanager
def _in_work_folder(name: str, run: Execution) -> Iterator[None]:
    """Lock the work folder, and back up files edited by hand, since steps may overwrite them."""
    work = work_root() / name
    work.mkdir(exist_ok=True)
    run.known[WORK] = str(work)
    with exclusive(work, run.ctx.reporter.note):
        changed = work_folders.changed_by_hand(work)
        cause = f"Changed in {work} since the last run: {listed(changed, 5)}."
        if changed:
            copies = keeping.kept_folder(name)
            keeping.set_aside(work, changed, copies, move=False)
            run.ctx.reporter.note(f"{cause} A copy is in {copies}")
        try:
            with work_folders.using(work):
                yield
        except (StepFailed, Unsupported) as error:
            if changed:
                fix = "If that is the cause, `tfrecipes clean --builds` starts the build afresh."
                error.problems = (*error.problems, Problem(cause, fix))
            raise


def _check_python(place: staging.Destination, plan: Plan) -> None:
    """Refuse to fill a virtualenv in place if its Python, which stays, is not the plan's."""
    if not place.in_place:
        return
    has = Prefix(place.path).python_version
    wanted = [a.python for a in plan.actions() if isinstance(a, Environment) and a.at == ENV]
    if wanted != [has]:
        needs = f"Python {wanted[0]}" if wanted else "a conda prefix"
        raise BadInput(
            f"{place.path} is a virtualenv of Python {has}, and this plan needs {needs}.",
            "Give --env a new name or path.",
        )


def _require(checks: Iterable[Check], run: Execution) -> None:
    problems = [problem for check in checks for problem in actions.examine(check, run)]
    if problems:
        raise Unsupported.of(list(dict.fromkeys(problems)))


def _do_steps(steps: Sequence[Step], checked: Sequence[Check], run: Execution) -> None:
    for step in steps:
        with _timed(step, run):
            waiting: Iterable[Action] = (action for action in step.actions if action not in checked)
            for are_checks, group in groupby(waiting, lambda action: isinstance(action, Check)):
                if are_checks:
                    _require((check for check in group if isinstance(check, Check)), run)
                else:
                    for action in group:
                        actions.perform(action, run)


@contextmanager
def _timed(step: Step, run: Execution) -> Iterator[None]:
    entry = StepTime(step.name)
    run.receipt.steps.append(entry)
    start = time.monotonic()
    try:
        with run.ctx.reporter.step(step.name, step.summary):
            try:
                with run.ctx.log.open("a", encoding="utf-8") as log:
                    log.write(f"== {step.name}: {step.summary}\n")
                yield
            except OSError as error:
                raise StepFailed.from_os_error(error) from error
        entry.ok = True
    except RecipesError as error:
        error.step, error.log = step.name, error.log or run.ctx.log
        raise
    finally:
        entry.seconds = round(time.monotonic() - start, 2)

"""The one executor, which runs every plan for Invoke and Nox alike."""

from __future__ import annotations

import importlib
import pkgutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby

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
from tfrecipes.runtime import actions, environments, keeping, staging, work_folders
from tfrecipes.runtime.actions import packages
from tfrecipes.runtime.context import Execution, starting_values
from tfrecipes.runtime.environment_build import EnvironmentBuild
from tfrecipes.runtime.home import cache
from tfrecipes.runtime.prefixes import Prefix
from tfrecipes.runtime.receipts import write_receipt
from tfrecipes.runtime.storage import exclusive, using_home
from tfrecipes.runtime.user_changes import listed
from tfrecipes.runtime.workroot import work_root


@dataclass(frozen=True)
class Request:
    """What to run."""

    recipe: str
    #: The whole plan, with every `Use` resolved.
    plan: Plan
    #: The options that it was planned with, for the receipt.
    options: object = None
    #: `--env`; empty for the plan's own name, or else the newest environment.
    env: str = ""
    #: Stop after this step, and leave out those that it does not need.
    step: str = ""

    @property
    def selected(self) -> Plan:
        return self.plan.up_to(self.step) if self.step else self.plan


def execute(request: Request, run: Execution) -> None:
    """Run a plan, leaving its results in `run.record` and in a receipt, whether it fails or not."""
    for module in pkgutil.iter_modules(actions.__path__):
        importlib.import_module(f"{actions.__name__}.{module.name}")
    run.record.update(ok=False, recipe=request.recipe, python=None, tensorflow=None)
    run.record.update(steps=[], notes=list(request.plan.notes), log=str(run.log))
    try:
        with using_home(run.reporter.note):
            _execute(request, run)
        run.record["ok"] = True
    except BaseException as error:
        run.record["error"] = str(error) or type(error).__name__
        if isinstance(error, RecipesError):
            error.machine, error.data = run.machine, run.record
        with suppress(OSError):  # A full disk must not hide the error that it caused.
            write_receipt(run, request.options)
        raise
    write_receipt(run, request.options)


def _execute(request: Request, run: Execution) -> None:
    selected = request.selected
    needed = refs_in(selected.own_steps)
    uses_env = bool(needed & {ENV, PYTHON}) or selected.proves
    place = existing = None
    if uses_env and request.plan.makes_environment:
        place = staging.destination(request.env or request.plan.env or request.recipe)
        _check_python(place, request.plan)
    elif uses_env:
        existing = environments.find(request.env)

    cache()
    run.known.update(starting_values())
    early = [a for a in selected.actions() if isinstance(a, Check) and _is_early(a, run)]
    _require(early, run)
    for action in (request.plan if place else selected).actions():
        if isinstance(action, Install) and action.lock is not None:
            packages.lock_file(action, run)

    steps = [step for step in selected.own_steps if step.actions]

    with ExitStack() as held:
        if WORK in needed:
            held.enter_context(_in_work_folder(request.plan.work or request.recipe, run))
        if place:
            held.enter_context(exclusive(place.path, run.reporter.note))
            run_steps = partial(_run_steps, early=early, run=run)
            EnvironmentBuild(request.recipe, request.plan, place, steps, run, run_steps).execute()
        else:
            if existing:
                run.point_at(existing.path, existing.name)
            _run_steps(steps, early, run)


@contextmanager
def _in_work_folder(name: str, run: Execution) -> Iterator[None]:
    """Steps may make their files again, so a copy is kept of any that were changed by hand."""
    work = work_root() / name
    work.mkdir(exist_ok=True)
    run.known[WORK] = str(work)
    with exclusive(work, run.reporter.note):
        changed = work_folders.changed_by_hand(work)
        cause = f"Changed in {work} since the last run: {listed(changed, 5)}."
        if changed:
            copies = keeping.kept_folder(name)
            keeping.set_aside(work, changed, copies, move=False)
            run.reporter.note(f"{cause} A copy is in {copies}")
        try:
            with work_folders.using(work):
                yield
        except (StepFailed, Unsupported) as error:
            if changed:
                fix = "If that is the cause, `tfrecipes clean --builds` starts the build afresh."
                error.problems = (*error.problems, Problem(cause, fix))
            raise


def _check_python(place: staging.Destination, plan: Plan) -> None:
    """A virtualenv that is filled in place keeps its interpreter, so that must be the plan's."""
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


def _is_early(check: Check, run: Execution) -> bool:
    return not check.late and refs_in(check) <= run.known.keys()


def _require(checks: Iterable[Check], run: Execution) -> None:
    problems = [problem for check in checks for problem in actions.examine(check, run)]
    if problems:
        raise Unsupported.of(list(dict.fromkeys(problems)))


def _run_steps(steps: Sequence[Step], early: list[Check], run: Execution) -> None:
    for step in steps:
        with _timed(step, run):
            waiting: Iterable[Action] = (action for action in step.actions if action not in early)
            for are_checks, group in groupby(waiting, lambda action: isinstance(action, Check)):
                if are_checks:
                    _require((check for check in group if isinstance(check, Check)), run)
                else:
                    for action in group:
                        actions.perform(action, run)


@contextmanager
def _timed(step: Step, run: Execution) -> Iterator[None]:
    entry = {"name": step.name, "ok": False, "seconds": 0.0}
    run.record["steps"].append(entry)
    start = time.monotonic()
    try:
        with run.reporter.step(step.name, step.summary):
            try:
                with run.log.open("a", encoding="utf-8") as log:
                    log.write(f"== {step.name}: {step.summary}\n")
                yield
            except OSError as error:
                raise StepFailed.from_os_error(error) from error
        entry["ok"] = True
    except RecipesError as error:
        error.step, error.log = step.name, error.log or run.log
        raise
    finally:
        entry["seconds"] = round(time.monotonic() - start, 2)

"""Running a plan's checks and steps."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tfrecipes.engine import actions
from tfrecipes.engine.execution import Execution
from tfrecipes.engine.receipts import StepTime
from tfrecipes.envs.user_changes import listed
from tfrecipes.model import WORK, Plan, Problem, RecipesError, Step, StepFailed, Unsupported
from tfrecipes.model.actions import Check
from tfrecipes.model.refs import refs_in
from tfrecipes.system import keeping, work_folders
from tfrecipes.system.storage import exclusive
from tfrecipes.system.work_folders import work_root


def check_requirements(plan: Plan, run: Execution) -> None:
    """Run every check that needs no step's result, and report all that fail together."""
    early = []
    for action in plan.actions():
        if isinstance(action, Check) and not action.late and refs_in(action) <= run.at_start:
            early.append(action)
    _require(early, run)
    run.passed_checks = early


def run_step(step: Step, run: Execution) -> None:
    with _timed(step, run):
        # Checks that stand together run together, so that the user sees all that fail.
        checks: list[Check] = []
        for action in step.actions:
            if not isinstance(action, Check):
                _require(checks, run)
                checks = []
                actions.perform(action, run)
            elif action not in run.passed_checks:
                checks.append(action)
        _require(checks, run)


@contextmanager
def in_work_folder(name: str, run: Execution) -> Iterator[None]:
    """Lock the work folder, and back up files edited by hand, since steps may overwrite them."""
    work = work_root() / name
    work.mkdir(exist_ok=True)
    run.known[WORK] = str(work)
    with exclusive(work, run.ctx.reporter.note):
        changed = work_folders.changed_by_hand(work)
        if changed:
            copies = keeping.kept_folder(name)
            keeping.set_aside(work, changed, copies, move=False)
            cause = f"Changed in {work} since the last run: {listed(changed, 5)}."
            fix = "If that is the cause, `tfrecipes clean --builds` starts the build afresh."
            run.ctx.reporter.note(f"{cause} A copy is in {copies}")
            run.suspects.append(Problem(cause, fix))
        with work_folders.using(work):
            yield


def _require(checks: Sequence[Check], run: Execution) -> None:
    problems: list[Problem] = []
    for check in checks:
        problems += actions.examine(check, run)
    if problems:
        raise Unsupported.of(problems)


@contextmanager
def _timed(step: Step, run: Execution) -> Iterator[None]:
    """Announce a step, record its time, and name it and the log in any error."""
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
        error.step = step.name
        error.log = error.log or run.ctx.log
        raise
    finally:
        entry.seconds = round(time.monotonic() - start, 2)

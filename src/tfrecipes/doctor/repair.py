"""`doctor --env`: examine, work out the smallest change, and with `--fix` make it and prove it."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from tfrecipes.doctor.changes import Change, smallest_change
from tfrecipes.doctor.checks import Need
from tfrecipes.doctor.examination import Clinic, Examination, examine
from tfrecipes.doctor.inventory import Inventory
from tfrecipes.doctor.swap import Swap
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.required_variables import required, set_required
from tfrecipes.model import StepFailed


@dataclass(frozen=True)
class Outcome:
    before: Examination
    #: The change to make, or the last that was tried.
    change: Change | None = None
    #: The examination with that change in place. If it is not ok, the change was undone.
    after: Examination | None = None
    #: Where the local builds that the change replaced were put.
    kept: Path | None = None

    @property
    def fixed(self) -> bool:
        return bool(self.after and self.after.ok)


def attend(prefix: Prefix, clinic: Clinic, *, fix: bool) -> Outcome:
    """Any run first undoes a repair that was killed, since that one was never proven."""
    swap = Swap(prefix)
    with ExitStack() as stack:
        if fix or swap.unfinished:
            stack.enter_context(swap.held(clinic.ctx.reporter))
            if swap.unfinished and swap.undo():
                clinic.ctx.reporter.note(
                    "An earlier repair was cut short. Its change is now undone."
                )
        before = examine(prefix, clinic)
        outcome = Outcome(before)
        for needs in before.remedies():
            assert before.inventory
            change = _plan(before.inventory, needs, clinic)
            if not fix or change.obstacle:
                return outcome if outcome.after else replace(outcome, change=change)
            if change != outcome.change:
                outcome = _try(swap, before, change, clinic)
            if outcome.fixed:
                break
        return outcome


def _plan(inventory: Inventory, needs: tuple[Need, ...], clinic: Clinic) -> Change:
    with clinic.ctx.reporter.step("resolve", "Find the smallest change"):
        change = smallest_change(inventory, needs, clinic.ctx)
    known = (f for f in clinic.diagnose(change.obstacle) if f.severity == "error")
    if found := next(known, None):
        return replace(
            change, obstacle=f"{change.obstacle} [{found.kind}] {found.cause} {found.fix}"
        )
    return change


def _try(swap: Swap, before: Examination, change: Change, clinic: Clinic) -> Outcome:
    inventory = before.inventory
    assert inventory
    prefix, after = inventory.prefix, None
    variables = required(prefix)
    try:
        with clinic.ctx.reporter.step("change", ", ".join(change.parts)):
            swap.apply(inventory, change.moves, clinic.ctx.log, clinic.ctx.reporter)
            set_required(prefix, {**variables, **change.variables})
        after = examine(prefix, clinic)
        return Outcome(before, change, after, swap.keep() if after.ok else None)
    except OSError as error:
        raise StepFailed(
            f"Cannot change {error.filename or prefix.path}: {error.strerror}.",
            "The environment is as it was. Run this as its owner, with room on its disk.",
        ) from error
    finally:
        if not (after and after.ok) and required(prefix) != variables:
            set_required(prefix, variables)
        if swap.unfinished and swap.undo():
            clinic.ctx.reporter.note("The change was not proven, so the earlier packages are back.")

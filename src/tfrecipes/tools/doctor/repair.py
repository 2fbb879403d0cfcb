"""`doctor --env`: finds the smallest repair, and with `--fix` makes and verifies it."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tfrecipes.conda.cuda import provide
from tfrecipes.envs import cuda, in_use
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.variables import required, set_required
from tfrecipes.model import Machine, StepFailed
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tables.gpus import build_of
from tfrecipes.tools.doctor.changes import Change, smallest_change
from tfrecipes.tools.doctor.checks import Need
from tfrecipes.tools.doctor.examination import Examination, examine, known_errors
from tfrecipes.tools.doctor.inventory import Inventory
from tfrecipes.tools.doctor.swap import Swap


@dataclass(frozen=True)
class Repair:
    """What was found, and what was proposed or done about it."""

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

    @property
    def current(self) -> Examination:
        """Return the examination that describes the environment as it is now."""
        return self.after if self.after and self.fixed else self.before

    def as_json(self) -> dict[str, Any]:
        now, inventory = self.current, self.current.inventory
        undone = None if self.fixed else self.after
        version = inventory.tensorflow.version if inventory and inventory.tensorflows else None
        return {
            "findings": [finding.as_finding() for finding in now.findings],
            "tensorflow": version,
            "smoke": now.smoke,
            "change": self.change.as_json() if self.change else None,
            "fixed": self.fixed,
            "mended": [f.as_finding() for f in self.before.findings if f not in now.findings],
            "restored": bool(undone),
            "after_change": [finding.as_finding() for finding in undone.findings]
            if undone
            else None,
            "kept": str(self.kept) if self.kept else None,
        }


def check_and_repair(
    prefix: Prefix, machine: Machine, ctx: WorkContext, *, fix: bool, is_here: bool
) -> Repair:
    """Examine an environment, and repair it if `fix` is set.

    Every run first undoes a repair that was killed, since that repair was never verified.
    """
    swap = Swap(prefix)
    with ExitStack() as stack:
        if fix or swap.unfinished:
            stack.enter_context(swap.locked(ctx))
            if swap.unfinished and swap.undo():
                ctx.reporter.note("An earlier repair was cut short. Its change is now undone.")
        before = examine(prefix, machine, ctx, is_here=is_here)
        repair = Repair(before)
        for needs in before.remedies():
            assert before.inventory
            change = _plan(before.inventory, needs, machine, ctx)
            if not fix and before.unfixable and not change.obstacle:
                obstacle = f"The error {' and '.join(before.unfixable)} would remain."
                change = replace(change, obstacle=obstacle)
            if not fix or change.obstacle:
                return repair if repair.after else replace(repair, change=change)
            if change != repair.change:
                with in_use.changing(prefix):
                    repair = _try(swap, before, change, machine, ctx)
            if repair.fixed:
                break
        return repair


def _plan(
    inventory: Inventory, needs: tuple[Need, ...], machine: Machine, ctx: WorkContext
) -> Change:
    with ctx.reporter.step("resolve", "Find the smallest change"):
        change = smallest_change(inventory, needs, ctx)
    causes = [
        f"{'Possibly ' if found.check else ''}[{found.kind}] {found.cause} {found.fix}"
        for found in known_errors(change.obstacle, machine)
    ]
    return replace(change, obstacle=" ".join([change.obstacle, *causes]))


def _try(
    swap: Swap, before: Examination, change: Change, machine: Machine, ctx: WorkContext
) -> Repair:
    inventory = before.inventory
    assert inventory
    prefix, after = inventory.prefix, None
    variables, build = required(prefix), build_of(inventory.tensorflow.version, machine.os)
    was_connected = (prefix.site_packages / cuda.HOOK).exists()
    try:
        with ctx.reporter.step("change", ", ".join(change.parts)):
            swap.apply(inventory, change.moves, ctx)
            set_required(prefix, {**variables, **change.variables})
            if change.connects_cuda:
                provide(prefix, build, ctx)
        after = examine(prefix, machine, ctx, is_here=True)
        return Repair(before, change, after, swap.keep() if after.ok else None)
    except OSError as error:
        raise StepFailed(
            f"Cannot change {error.filename or prefix.path}: {error.strerror}.",
            "The environment is as it was. Run this as its owner, with room on its disk.",
        ) from error
    finally:
        if not (after and after.ok) and required(prefix) != variables:
            set_required(prefix, variables)
        if not (after and after.ok) and change.connects_cuda and not was_connected:
            cuda.disconnect(prefix, build)
        if swap.unfinished and swap.undo():
            ctx.reporter.note("The change was not proven, so the earlier packages are back.")

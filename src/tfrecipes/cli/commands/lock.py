"""`lock`: compile the hashed locks, or check them."""

from __future__ import annotations

from dataclasses import dataclass

from tfrecipes.cli.command import Result, command, table
from tfrecipes.model import BadInput, option
from tfrecipes.system.work_context import QUIET, Reporter, WorkContext


@dataclass(frozen=True)
class LockOptions:
    recipe: str = option("", "A recipe, or a folder of constraints. Default: all.", positional=True)
    row: str = option("", "Only the rows whose name contains this, such as tf2.4 or py3.9.")
    check: bool = option(
        False, "Change nothing: prove each lock complete and in step with its .in."
    )
    offline: bool = option(False, "With --check: only what needs no network.")
    upgrade: bool = option(False, "Take the newest versions that the bounds allow.")


@command("lock", LockOptions, uses_home=True)
def lock(options: LockOptions, reporter: Reporter) -> Result:
    """Compile the .in files of constraints/ to locks, or check them."""
    from tfrecipes.engine.catalogue import BrokenRecipe, catalogue
    from tfrecipes.resolve import batch

    if options.offline and not options.check:
        raise BadInput("Compiling a lock needs the index.", "Add --check, or drop --offline.")
    if options.upgrade and options.check:
        raise BadInput("--check changes nothing.", "Drop --check or --upgrade.")
    found = catalogue()
    broken = [why for name, why in found.broken.items() if options.recipe in ("", name)]
    if broken:
        raise BrokenRecipe.of(broken)
    locks = [lock for recipe in found.recipes.values() for lock in recipe.locks]
    rows = batch.select(locks, options.recipe, options.row)
    ctx = QUIET if options.offline else WorkContext.for_task("lock", reporter)
    if options.check:
        outcomes = batch.check_all(rows, offline=options.offline, ctx=ctx)
    else:
        outcomes = batch.compile_all(rows, upgrade=options.upgrade, ctx=ctx)
    problems = [problem for outcome in outcomes for problem in outcome.problems]
    text = table(("lock", "result"), [(outcome.name, outcome.result) for outcome in outcomes])
    text += [f"\n{problem.cause}\n  fix: {problem.fix}" for problem in problems]
    entries = []
    for outcome in outcomes:
        reasons = [problem.as_json() for problem in outcome.problems]
        entries.append({"name": outcome.name, "result": outcome.result, "problems": reasons})
    return Result({"locks": entries}, text, ok=not problems)

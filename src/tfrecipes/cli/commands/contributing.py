"""The tasks for people who write recipes: `new-recipe`, `lock` and `test`."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from tfrecipes.cli.command import COMMANDS, Result, command, table
from tfrecipes.model import BadInput, option
from tfrecipes.system.home import shipped_content
from tfrecipes.system.shells import shell
from tfrecipes.system.work_context import QUIET, Reporter, WorkContext


@dataclass(frozen=True)
class NewRecipeOptions:
    name: str = option("", "Lower-case words joined by dashes.", positional=True)
    into: Optional[Path] = option(
        None, "The folder that holds recipes/ and constraints/. Default: the checkout, or the home."
    )
    build: bool = option(False, "Start a recipe that builds TensorFlow from source.")


@command("new-recipe", NewRecipeOptions)
def new_recipe(options: NewRecipeOptions, reporter: Reporter) -> Result:
    """Start a recipe: write its folder, with its pins and its README."""
    from tfrecipes.engine.scaffold import write_recipe

    name = options.name
    new = write_recipe(name, options.into, build=options.build, tasks=COMMANDS)
    lines = [*(f"Wrote {path}" for path in new.files), "Next:"]
    if not new.is_found:
        lines.append(f"  {shell.assignment('TFRECIPES_PATH', str(new.root))}")
    lines.append(f"  tfrecipes {name} --plan")
    return Result({"recipe": name, "files": new.files}, lines)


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


@dataclass(frozen=True)
class TestOptions:
    only: str = option("", "A test file or folder. Its slow tests run too.", positional=True)
    quick: bool = option(False, "Leave out the tests that download, train or run Bazel.")
    all: bool = option(False, "Run the slow tests too, and fail one that lacks a system tool.")


@command("test", TestOptions)
def test(options: TestOptions, reporter: Reporter) -> Result:
    """Run the project's tests with pytest, in Nox's `tests` session."""
    noxfile = shipped_content() / "noxfile.py"
    if not noxfile.is_file():
        raise BadInput("The tests are not installed with the tool.", "In a checkout: ./run test")
    argv = [sys.executable, "-m", "nox", "-f", str(noxfile), "-s", "tests", "--"]
    if options.only:
        argv.append(options.only)
    if options.quick:
        argv.append("--quick")
    if options.all:
        argv.append("--all")
    # pytest talks to the terminal itself. With --json, standard output is the result's alone.
    output = sys.stderr if "--json" in sys.argv else None
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "closing-line")  # Printed here, so that it follows Nox's last line.
        status = subprocess.call([*argv, f"--closing-line={file}"], stdout=output)
        summary = file.read_text(encoding="utf-8") if file.exists() else "The tests did not finish."
    return Result({"status": status, "summary": summary}, [summary], ok=status == 0)

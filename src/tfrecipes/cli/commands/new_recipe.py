"""The `new-recipe` task."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from tfrecipes.cli.command import COMMANDS, Result, command
from tfrecipes.model import option
from tfrecipes.system.shells import shell
from tfrecipes.system.work_context import Reporter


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

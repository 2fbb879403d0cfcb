"""`new-recipe`."""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Optional

from tfrecipes.cli.command import Result, command, program_name
from tfrecipes.engine.catalogue import NAME, catalogue
from tfrecipes.model import BadInput, StepFailed, option
from tfrecipes.system.home import PACKAGE, content_roots, home, new_log, shipped_content
from tfrecipes.system.reporter import Reporter
from tfrecipes.system.work_context import WorkContext

_MAX_NAME = 40
_KINDS = ("recipes", "constraints")
_PYTHON, _PLATFORM = "3.7", "any"
_ROW = f"packages-py{_PYTHON}-{_PLATFORM}"
#: Nox's own name, and its sessions that belong to no recipe.
TAKEN = (
    "tests lint typecheck releases repairs faults benchmark verify-metal smoke-cpu smoke-metal "
    "smoke-mlcompute smoke-xla verify-mlcompute verify-toolchain pythons nox"
)


@dataclass(frozen=True)
class NewRecipeOptions:
    name: str = option("", "Lower-case words joined by dashes.", positional=True)
    into: Optional[Path] = option(
        None, "The folder that holds recipes/ and constraints/. Default: the checkout, or the home."
    )


@command("new-recipe", NewRecipeOptions)
def new_recipe(options: NewRecipeOptions, reporter: Reporter) -> Result:
    """Start a recipe: write its folder, its constraints and its README, and lock it."""
    from tfrecipes.cli.tasks import all_commands
    from tfrecipes.locking.compiler import compile_lock
    from tfrecipes.locking.sources import Source
    from tfrecipes.system.storage import write_atomically

    name = options.name
    if not NAME.fullmatch(name) or len(name) > _MAX_NAME:
        raise BadInput(
            f"{name[:80]!r} cannot be a recipe's name." if name else "The recipe needs a name.",
            f"Use up to {_MAX_NAME} lower-case letters, digits and dashes, as in install-audio.",
        )
    checkout = (shipped_content() / "noxfile.py").is_file()
    root = (options.into or (shipped_content() if checkout else home())).resolve()
    folders = [each / kind / name for each in (root, *content_roots()) for kind in _KINDS]
    tasks = (task.name for task in all_commands())
    if name in (*tasks, *catalogue().folders, *TAKEN.split()) or any(map(Path.exists, folders)):
        raise BadInput(f"The name {name} is taken.", "Choose another.")
    recipe, constraints = (root / kind / name for kind in _KINDS)
    files = {
        constraints / f"{_ROW}.in": "constraints.in",
        recipe / "README.md": "README.md",
        recipe / "pins.toml": "pins.toml",
        recipe / "recipe.py": "recipe.py",
    }
    for path, template in files.items():
        text = (PACKAGE / "cli" / "templates" / f"{template}.txt").read_text(encoding="utf-8")
        write_atomically(path, Template(text).substitute(name=name, row=_ROW))
    source = Source(constraints / f"{_ROW}.in", _PYTHON, _PLATFORM)
    hints = [f"export TFRECIPES_PATH={shlex.quote(str(root))}"] * (root not in content_roots())
    try:
        compile_lock(source, upgrade=False, ctx=WorkContext(log=new_log("lock"), reporter=reporter))
    except StepFailed as error:
        reporter.note(f"Its lock could not be compiled yet: {error}")
        hints.append(f"{program_name()} lock {name}")
    written = [path for path in (*files, source.lock) if path.exists()]
    hints.append(f"{program_name()} {name} --plan")
    lines = [*(f"Wrote {path}" for path in written), "Next:", *(f"  {hint}" for hint in hints)]
    return Result({"recipe": name, "files": written}, lines)

"""Writes the files of a new recipe."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from string import Template

from tfrecipes.engine.catalogue import NAME, catalogue
from tfrecipes.model import BadInput, StepFailed
from tfrecipes.resolve.compiler import compile_lock
from tfrecipes.resolve.sources import Source
from tfrecipes.system.home import content_roots, home, new_log, shipped_content
from tfrecipes.system.storage import write_atomically
from tfrecipes.system.work_context import Reporter, WorkContext

#: Reserved names: `nox` itself, and the Nox sessions that belong to no recipe.
TAKEN = (
    "tests lint typecheck releases repairs faults benchmark tables pythons projects nox "
    "smoke-cpu smoke-metal smoke-mlcompute smoke-xla same-training "
    "verify-cuda verify-metal verify-mlcompute verify-toolchain windows"
)
_MAX_NAME = 40
_TEMPLATES = Path(__file__).with_name("templates")
_PYTHON, _PLATFORM = "3.7", "any"
_ROW = f"packages-py{_PYTHON}-{_PLATFORM}"
#: A new build starts with this recipe's pins and locks, so its checksums are real.
_EXAMPLE_BUILD = "build-old-cpu"


@dataclass(frozen=True)
class NewRecipe:
    """What was written for a new recipe."""

    #: The folder that contains `recipes` and `constraints`.
    root: Path
    files: list[Path]
    #: False if its lock has still to be compiled.
    is_locked: bool = True

    @property
    def is_found(self) -> bool:
        """Whether the tool looks for recipes in that folder already."""
        return self.root in content_roots()


def write_recipe(
    name: str, into: Path | None, *, build: bool, tasks: Collection[str], reporter: Reporter
) -> NewRecipe:
    """Write a recipe that installs packages or, with `build`, one that builds TensorFlow.

    Without `into` it goes in the checkout, or else in the tool's home folder. Its name must not be
    one of `tasks`.
    """
    in_checkout = (shipped_content() / "noxfile.py").is_file()
    root = (into or (shipped_content() if in_checkout else home())).resolve()
    _check_name(name, root, tasks)
    return _write_build(name, root) if build else _write_install(name, root, reporter)


def _check_name(name: str, root: Path, tasks: Collection[str]) -> None:
    if not NAME.fullmatch(name) or len(name) > _MAX_NAME:
        raise BadInput(
            f"{name[:80]!r} cannot be a recipe's name." if name else "The recipe needs a name.",
            f"Use up to {_MAX_NAME} lower-case letters, digits and dashes, as in install-audio.",
        )
    has_folder = any(
        (each / kind / name).exists()
        for each in (root, *content_roots())
        for kind in ("recipes", "constraints")
    )
    if has_folder or name in (*tasks, *catalogue().folders, *TAKEN.split()):
        raise BadInput(f"The name {name} is taken.", "Choose another.")


def _write_install(name: str, root: Path, reporter: Reporter) -> NewRecipe:
    source = Source(root / "constraints" / name / f"{_ROW}.in", _PYTHON, _PLATFORM)
    files = [_render("constraints.in", source.path, name)]
    for file in ("README.md", "pins.toml", "recipe.py"):
        files.append(_render(file, root / "recipes" / name / file, name))
    try:
        compile_lock(source, upgrade=False, ctx=WorkContext(log=new_log("lock"), reporter=reporter))
    except StepFailed as error:
        reporter.note(f"Its lock could not be compiled yet: {error}")
        return NewRecipe(root, files, is_locked=False)
    return NewRecipe(root, [*files, source.lock])


def _write_build(name: str, root: Path) -> NewRecipe:
    pins = shipped_content() / "recipes" / _EXAMPLE_BUILD / "pins.toml"
    own = catalogue().recipe(_EXAMPLE_BUILD).locks[0]
    locks = sorted((shipped_content() / "constraints" / own.recipe).glob(f"{own.label}-*"))
    files = []
    for original in (*locks, pins):
        copy = root / original.parent.parent.name / name / original.name
        write_atomically(copy, original.read_text(encoding="utf-8"))
        files.append(copy)
    for file in ("README.md", "recipe.py"):
        files.append(_render(f"build-{file}", root / "recipes" / name / file, name))
    return NewRecipe(root, files)


def _render(template: str, path: Path, name: str) -> Path:
    text = (_TEMPLATES / f"{template}.txt").read_text(encoding="utf-8")
    write_atomically(path, Template(text).substitute(name=name, row=_ROW))
    return path

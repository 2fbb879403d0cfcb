"""Writes the files of a new recipe."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from string import Template

from tfrecipes.engine.catalogue import NAME, catalogue
from tfrecipes.model import BadInput
from tfrecipes.system.home import content_roots, home, shipped_content
from tfrecipes.system.storage import write_atomically

#: Reserved names: `nox` itself, and the Nox sessions that belong to no recipe.
TAKEN = (
    "tests lint typecheck releases repairs faults benchmark tables pythons projects nox "
    "smoke-cpu smoke-metal smoke-mlcompute smoke-xla same-training "
    "verify-cuda verify-metal verify-mlcompute verify-toolchain windows"
)
_MAX_NAME = 40
_TEMPLATES = Path(__file__).with_name("templates")
#: A new build starts with the pins and locks of the recipe that this file names, so that its
#: checksums are real.
_EXAMPLE_BUILD = _TEMPLATES / "build-example.txt"


@dataclass(frozen=True)
class NewRecipe:
    """What was written for a new recipe."""

    #: The folder that contains `recipes` and `constraints`.
    root: Path
    files: list[Path]

    @property
    def is_found(self) -> bool:
        """Whether the tool looks for recipes in that folder already."""
        return self.root in content_roots()


def write_recipe(name: str, into: Path | None, *, build: bool, tasks: Collection[str]) -> NewRecipe:
    """Write a recipe that installs packages or, with `build`, one that builds TensorFlow.

    Without `into` it goes in the checkout, or else in the tool's home folder. Its name must not be
    one of `tasks`.
    """
    if into:
        root = into.resolve()
    elif (shipped_content() / "noxfile.py").is_file():
        root = shipped_content().resolve()
    else:
        root = home().resolve()
    _check_name(name, root, tasks)
    files = _write_build(name, root) if build else _write_install(name, root)
    return NewRecipe(root, files)


def _check_name(name: str, root: Path, tasks: Collection[str]) -> None:
    if not NAME.fullmatch(name) or len(name) > _MAX_NAME:
        raise BadInput(
            f"{name[:80]!r} cannot be a recipe's name." if name else "The recipe needs a name.",
            f"Use up to {_MAX_NAME} lower-case letters, digits and dashes, as in install-audio.",
        )
    taken = {*tasks, *catalogue().folders, *TAKEN.split()}
    folders = []
    for each in (root, *content_roots()):
        folders += [each / "recipes" / name, each / "constraints" / name]
    if name in taken or any(folder.exists() for folder in folders):
        raise BadInput(f"The name {name} is taken.", "Choose another.")


def _write_install(name: str, root: Path) -> list[Path]:
    files = []
    for file in ("README.md", "pins.toml", "recipe.py"):
        files.append(_render(file, root / "recipes" / name / file, name))
    return files


def _write_build(name: str, root: Path) -> list[Path]:
    example = _EXAMPLE_BUILD.read_text(encoding="utf-8").strip()
    lock = catalogue().recipe(example).locks[0]
    files = []
    for original in sorted(shipped_content().glob(f"constraints/{lock.recipe}/{lock.label}-*")):
        files.append(_copy(original, root / "constraints" / name))
    files.append(_copy(catalogue().folders[example] / "pins.toml", root / "recipes" / name))
    for file in ("README.md", "recipe.py"):
        files.append(_render(f"build-{file}", root / "recipes" / name / file, name))
    return files


def _copy(original: Path, folder: Path) -> Path:
    write_atomically(folder / original.name, original.read_text(encoding="utf-8"))
    return folder / original.name


def _render(template: str, path: Path, name: str) -> Path:
    text = (_TEMPLATES / f"{template}.txt").read_text(encoding="utf-8")
    write_atomically(path, Template(text).substitute(name=name))
    return path

"""What reading a project finds out. The readers fill these in, and the choice uses them."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date
from pathlib import Path

from tfrecipes.model import Problem, Requirement, Tie


@dataclass(frozen=True)
class LeftOut:
    """A line of a project's file that pip cannot install, such as a system library of conda's."""

    text: str
    origin: str
    reason: str


@dataclass(frozen=True)
class Declaration:
    """What one file says that the project needs."""

    #: Relative to the project's folder, with forward slashes.
    path: str
    items: tuple[Requirement, ...] = ()
    #: Versions that apply to a package only if something needs it.
    constraints: tuple[Requirement, ...] = ()
    #: Extras, and groups for tests or development. One is installed only if the code imports it.
    optional: tuple[Requirement, ...] = ()
    #: Index options, as in `Requirements.options`.
    options: tuple[str, ...] = ()
    #: The Pythons that it allows, as a specifier: `==3.7.*` or `>=3.6,<3.9`.
    python: str = ""
    left_out: tuple[LeftOut, ...] = ()
    #: It records the exact versions that another file's requirements resolved to.
    is_lock: bool = False
    #: It only tells what the author once used, as a README does. Any other file outweighs it.
    is_hint: bool = False
    #: The name and version of the package that the project itself is, where the file gives them.
    name: str = ""
    version: str = ""
    #: The names that it binds to one index, or to a place that cannot be used.
    ties: tuple[Tie, ...] = ()


@dataclass(frozen=True)
class Use:
    """A module or a name that the code uses."""

    #: In full, with aliases undone: `sklearn.utils.shuffle`, `tensorflow.keras.layers.Dense`.
    name: str
    #: `file:line` of its first use, or `file:cell 3` in a notebook. A use that runs on import in
    #: the main code goes before others.
    origin: str
    #: Every use is inside a function.
    deferred: bool = False
    #: Every use is in tests, examples, benchmarks, docs or scripts, and there is code elsewhere.
    auxiliary: bool = False
    #: The part of the name that an import statement loads as a module, if one does.
    module: str = ""


@dataclass(frozen=True)
class Code:
    """What the project's Python files and notebooks use."""

    #: The third-party imports that it cannot run without. `from a import b` gives `a.b`.
    imports: tuple[Use, ...] = ()
    #: The top-level modules that it only tries, or imports on another system.
    optional_imports: frozenset[str] = frozenset()
    #: The names under `tensorflow` and `keras` that it cannot run without.
    names: tuple[Use, ...] = ()
    #: The top-level modules and packages that the project itself holds.
    local_modules: frozenset[str] = frozenset()
    #: The files that only Python 2 can run.
    python2: tuple[str, ...] = ()
    #: How many files were read.
    files: int = 0


@dataclass(frozen=True)
class Dated:
    """When the project was last worked on."""

    day: date
    #: How that is known, to follow "from": `the last commit that touched code or dependencies`.
    source: str


@dataclass(frozen=True)
class Project:
    folder: Path
    #: The weightiest first.
    declarations: tuple[Declaration, ...]
    code: Code
    dated: Dated | None
    #: The files and lines that could not be read. All others were.
    problems: tuple[Problem, ...] = ()
    #: A refusal for the name of each git submodule that is not checked out.
    empty_submodules: tuple[Tie, ...] = ()

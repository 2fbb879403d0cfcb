"""Reading a Jupyter notebook: its code, and what it says about its Python and its packages."""

from __future__ import annotations

import json
import re
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfrecipes.model import BadInput, Requirement, Tie
from tfrecipes.projects.code import syntax
from tfrecipes.projects.facts import Declaration
from tfrecipes.projects.readers import pip
from tfrecipes.system.text import decode

MAX_MB = 500
_PYTHON_CELL_MAGICS = ("time", "timeit", "capture", "prun")
_SHELL_CELL_MAGICS = ("bash", "sh", "shell", "system")


@dataclass(frozen=True)
class Notebook:
    #: The label and the plain Python of each code cell. Another language's notebook has none.
    cells: tuple[tuple[str, str], ...]
    declaration: Declaration


def read(path: Path, shown: str) -> Notebook:
    try:
        if path.stat().st_size > MAX_MB << 20:
            raise BadInput(
                f"The notebook {shown} is over the limit of {MAX_MB} MB.", "Clear its outputs."
            )
        document = json.loads(decode(path.read_bytes()), object_hook=_without_outputs)
        language, version, sources = _contents(document)
    except OSError as error:
        raise BadInput(
            f"Cannot read the notebook {shown}: {error.strerror}.", "Check the path."
        ) from error
    except (ValueError, TypeError, AttributeError, KeyError, RecursionError) as error:
        raise BadInput(
            f"{shown} is not a valid notebook.", "Open it in Jupyter, and save it again."
        ) from error
    if "python" not in language.lower():
        return Notebook((), Declaration(shown, is_hint=True))
    cells = []
    items: list[Requirement] = []
    ties: list[Tie] = []
    settings: dict[str, str] = {}
    for label, source in sources:
        code, commands = _split(source)
        cells.append((label, code))
        origin = f"{shown}:{label}"
        for command in commands:
            items += _requirements(command, origin)
            ties += pip.ties_of_command(command, origin, settings)
    minor = re.match(r"\d\.\d+", version)
    python = f"=={minor[0]}.*" if minor else ""
    found = Declaration(shown, tuple(items), python=python, is_hint=True, ties=tuple(ties))
    return Notebook(tuple(cells), found)


def _without_outputs(part: dict[str, Any]) -> dict[str, Any]:
    """Drop a cell's outputs as soon as it is parsed. Together they can take gigabytes."""
    part.pop("outputs", None)
    return part


def _contents(document: Any) -> tuple[str, str, list[tuple[str, str]]]:
    """Return the language, its version, and the code cells of a notebook in format 3 or 4."""
    metadata = document.get("metadata") or {}
    kernel = metadata.get("kernelspec") or {}
    info = metadata.get("language_info") or {}
    language = info.get("name") or kernel.get("language") or "python"
    cells = []
    for sheet in document.get("worksheets", [document]):  # Only format 3 has worksheets.
        cells += sheet["cells"]
    sources = []
    for number, cell in enumerate(cells, 1):
        if cell.get("cell_type") == "code":
            lines = cell.get("source") or cell.get("input") or ""
            sources.append((f"cell {number}", "".join(lines)))
    return str(language), str(info.get("version", "")), sources


def _split(source: str) -> tuple[str, list[str]]:
    """Separate a cell's Python from its magics and shell commands."""
    source = textwrap.dedent(source.replace("\r\n", "\n").replace("\r", "\n"))
    if magic := re.match(r"(?:\s*#.*\n)*\s*%%(\w+)", source):
        if magic[1] in _SHELL_CELL_MAGICS:
            return "", source.replace("\\\n", " ").splitlines()
        if magic[1] not in _PYTHON_CELL_MAGICS:
            return "", []
    code = []
    commands = []
    for statement in syntax.statements(source, magics=True):
        if syntax.is_magic(statement):
            commands.append(statement.replace("\\\n", " ").strip().lstrip("!%").strip())
            statement = syntax.replaced(statement, "pass")
        code.append(statement)
    return "".join(code), commands


def _requirements(command: str, origin: str) -> list[Requirement]:
    """Return what a `pip install` or Colab's `%tensorflow_version` asks for."""
    if major := re.match(r"tensorflow_version\s+([12])", command):
        return [Requirement("tensorflow", f"tensorflow=={major[1]}.*", origin)]
    return list(pip.from_command(command, origin))

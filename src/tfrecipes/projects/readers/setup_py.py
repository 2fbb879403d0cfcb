"""`setup.py`, which is parsed and never run."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfrecipes.model.requirements import logical_lines
from tfrecipes.projects.readers.setup_cfg import add_links
from tfrecipes.projects.readers.source import ITEMS, OPTIONAL, Source
from tfrecipes.projects.readers.static_values import Evaluation, TooComplex
from tfrecipes.projects.readers.tables import compose
from tfrecipes.resolve.requirements import WrongLine
from tfrecipes.tables import releases

_MAX_KB = 256
_MAX_OPENED = 20
_FIX = "List the packages in requirements.txt."


def read(source: Source) -> None:
    tree = _parse(source)
    opened: dict[Path, str | None] = {}

    def read_file(path: Path) -> str | None:
        if path not in opened and len(opened) < _MAX_OPENED:
            try:
                opened[path] = source.read(path)
            except WrongLine:  # This matters only if the requirements come from it.
                opened[path] = None
        return opened.get(path)

    minors = sorted(int(python.split(".")[1]) for python in releases.all_pythons())
    if "version_info" not in source.text:
        minors = minors[:1]
    try:
        passes = {x: Evaluation(source.path, read_file, x, False).evaluate(tree) for x in minors}
        other = Evaluation(source.path, read_file, minors[0], True).evaluate(tree)
    except TooComplex as error:
        raise source.broken("The file is too complex to read without running it") from error
    passes = {minor: each for minor, each in passes.items() if each.line} or {minors[0]: other}
    _take(source, passes, other, {path: text for path, text in opened.items() if text})


def _take(
    source: Source, passes: dict[int, Evaluation], other: Evaluation, opened: dict[Path, str]
) -> None:
    """Take what the passes for each Python agree on, and mark the rest with their Pythons."""
    first = next(iter(passes.values()))
    texts = {key: value for key, value in first.arguments.items() if isinstance(value, str)}
    source.name, source.version = texts.get("name", ""), texts.get("version", "")
    if "python_requires" in texts:
        source.allow_python(texts["python_requires"], source.find("python_requires"))
    needed = {minor: dict.fromkeys(_required(each)) for minor, each in passes.items()}
    lines = dict.fromkeys(line for each in needed.values() for line in each)
    unknown_call = not first.line or None in first.arguments
    if None in lines or (unknown_call and not lines and "install_requires" in source.text):
        why = "cannot be read in full without running the file"
        source.wrong("install_requires", source.find("install_requires"), why, _FIX)
    origins = _origins(source, opened)

    def add(line: str, into: str, marker: str = "") -> None:
        text, _, own = line.partition(";")
        origin = origins.get(text.strip()) or source.find("[\"']" + re.escape(text.strip()[:200]))
        source.add(compose(text, "", None, own, marker) if marker else line, origin, into)

    for line in filter(None, lines):
        minors = [minor for minor in passes if line in needed[minor]]
        add(line, ITEMS, _marker(minors, list(passes)))
    # What only an undecided condition adds is installed if the code imports it.
    for line in filter(None, (*_required(other), *_extras(first))):
        if line not in lines:
            add(line, OPTIONAL)
    add_links(source, filter(None, _lines(first.arguments.get("dependency_links"))))


def _origins(source: Source, opened: dict[Path, str]) -> dict[str, str]:
    """Return the place of each line in the files that `setup.py` opens, apart from its README."""
    return {
        line.partition(";")[0].strip(): f"{source.shown(path)}:{number}"
        for path, text in opened.items()
        if not path.name.lower().startswith("readme")
        for number, line in logical_lines(text)
    }


def _marker(minors: list[int], everyone: list[int]) -> str:
    if minors != list(range(minors[0], minors[-1] + 1)):
        return " or ".join(f'python_version == "3.{minor}"' for minor in minors)
    limits = [f'python_version >= "3.{minors[0]}"'] if minors[0] > everyone[0] else []
    if minors[-1] < everyone[-1]:
        limits.append(f'python_version < "3.{minors[-1] + 1}"')
    return " and ".join(limits)


def _required(evaluation: Evaluation) -> Iterator[str | None]:
    yield from _lines(evaluation.arguments.get("install_requires"))
    for key, value in _groups(evaluation).items():
        if isinstance(key, str) and key.startswith(":"):  # The old way to write a marker.
            yield from (line and f"{line}; {key[1:]}" for line in _lines(value))


def _extras(evaluation: Evaluation) -> Iterator[str | None]:
    yield from _lines(evaluation.arguments.get("tests_require"))
    for key, value in _groups(evaluation).items():
        if not (isinstance(key, str) and key.startswith(":")):
            yield from _lines(value)


def _groups(evaluation: Evaluation) -> dict[Any, Any]:
    groups = evaluation.arguments.get("extras_require")
    return groups if isinstance(groups, dict) else {}


def _lines(value: object) -> Iterator[str | None]:
    """Yield the requirements in a text or a list, and None for each that is not known."""
    for each in value if isinstance(value, list) else [value]:
        if isinstance(each, str):
            yield from (line for _, line in logical_lines(each))
        elif each is not None:
            yield None


def _parse(source: Source) -> ast.Module:
    if len(source.text) > _MAX_KB * 1024:
        raise source.broken(f"The file is over the limit of {_MAX_KB} KB")
    try:
        return _tree(source.text)
    except SyntaxError as error:
        # These two statements are usually all that ties a setup.py to Python 2.
        text = re.sub(r"(?m)^([ \t]*)print[ \t]+[^(\s].*", r"\1pass", source.text)
        text = re.sub(r"(?m)^([ \t]*except [\w.]+), *(\w+):", r"\1 as \2:", text)
        try:
            return _tree(text)
        except SyntaxError:
            why = f"This is not valid Python 3, and may be Python 2: {error.msg}"
            raise source.broken(why, error.lineno or 0) from error


def _tree(text: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Old files are full of invalid escapes.
        try:
            return ast.parse(text)
        except (ValueError, RecursionError, MemoryError) as error:
            raise SyntaxError("it cannot be parsed") from error

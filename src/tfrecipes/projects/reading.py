"""Reading a project's folder, without running or changing anything in it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from tfrecipes.model import BadInput, Problem, Tie
from tfrecipes.projects import history
from tfrecipes.projects.code import notebooks, syntax
from tfrecipes.projects.code.files import Listing, LocalModules, list_files
from tfrecipes.projects.code.uses import FOLLOWED, Found, find_uses
from tfrecipes.projects.facts import Code, Project, Use
from tfrecipes.projects.readers.declarations import read_declarations
from tfrecipes.projects.readers.source import EMPTY_SUBMODULE, refusal
from tfrecipes.resolve.local_builds import FILL_SUBMODULES, empty_submodules
from tfrecipes.system.text import read_text
from tfrecipes.tables import import_names

#: A larger Python file is generated data, and its syntax tree could take gigabytes.
MAX_KB = 1024
#: These files build, document or release a project, and do not run with it.
_TOOLING = re.compile(
    r"(^|/)(setup|noxfile|toxfile|versioneer|fabfile|pavement|dodo|ez_setup|hatch_build)\.py$"
    r"|(^|/)(docs?|sphinx)\w*/(.*/)?conf\.py$"
)
#: These files run, but the project's own work does not depend on them.
_AUXILIARY = re.compile(
    r"(^|/)(tests?|testing|examples?|benchmarks?|docs?|scripts?|demos?|tutorials?|samples?)/"
    r"|(^|/)(test_[^/]*|[^/]*_test|conftest)\.py$",
    re.IGNORECASE,
)


def read_project(folder: Path) -> Project:
    if not os.path.isdir(folder):
        state = "is not a folder" if os.path.exists(folder) else "does not exist"
        raise BadInput(f"The project {folder} {state}.", "Name the folder that holds its code.")
    declared, unread = read_declarations(folder)
    declarations = list(declared)
    listing = list_files(folder)
    problems = [*unread, *listing.problems]

    reader = _CodeReader(listing)
    for path in listing.code:
        try:
            if path.endswith(".ipynb"):
                notebook = notebooks.read(folder / path, path)
                hints = notebook.declaration
                if hints.items or hints.python or hints.ties:
                    declarations.append(hints)
                reader.add(path, notebook.cells)
            elif not _TOOLING.search(path):
                reader.add(path, [("", read_text(folder / path, "Python file", max_kb=MAX_KB))])
        except BadInput as error:
            problems += error.problems

    dated = history.dated(folder, [*listing.code, *listing.dependencies], problems)
    submodules: list[Tie] = []
    for empty in empty_submodules(folder):
        submodules += refusal(empty.name, ".gitmodules", EMPTY_SUBMODULE)
        cause = f"The git submodule {os.path.relpath(empty, folder)} is empty."
        problems.insert(0, Problem(cause, f"Run `{FILL_SUBMODULES}`."))
    return Project(
        folder=folder,
        declarations=tuple(declarations),
        code=reader.code(),
        dated=dated,
        problems=(*problems, *reader.problems),
        empty_submodules=tuple(submodules),
    )


class _CodeReader:
    """Gathers what a project's code uses, a file at a time, so that only one is in memory."""

    def __init__(self, listing: Listing) -> None:
        self.problems: list[Problem] = []
        self._local = LocalModules([*listing.code, *listing.unread])
        self._local_names = self._local.top_level()
        self._has_main_code = any(
            not (_AUXILIARY.search(path) or _TOOLING.search(path)) for path in listing.code
        )
        self._imports: dict[str, Use] = {}
        self._names: dict[str, Use] = {}
        self._optional: set[str] = set()
        self._assigned: set[str] = set()
        self._python2: list[str] = []
        self._files = 0

    def add(self, path: str, texts: Sequence[tuple[str, str]]) -> None:
        """Read a file's text, or a notebook's cells. A cell has a label, and a file has none."""
        try:
            parts = [(label, syntax.parse(text)) for label, text in texts]
            uses = find_uses(path, parts)
        except RecursionError:
            self.problems.append(Problem(f"{path} nests its expressions too deeply to be read."))
            return
        for label, parsed in parts:
            if parsed.broken_line:
                cause = f"{path}:{label or parsed.broken_line} is not valid Python."
                fix = "Correct it, because some of the file's imports may have been missed."
                self.problems.append(Problem(cause, fix))
                break
        self._files += 1
        self._assigned |= uses.assigned

        auxiliary = self._has_main_code and bool(_AUXILIARY.search(path))
        is_script = any(label or "__main__" in text for label, text in texts)
        changes_path = any("sys.path" in text for _, text in texts)
        is_python2 = any(parsed.is_python2 for _, parsed in parts)
        for found in uses.found:
            top = found.name.partition(".")[0]
            if import_names.is_standard(top) and not import_names.is_python2_only(top):
                continue
            if self._local.holds(found.name, path, is_script=is_script, changes_path=changes_path):
                self._local_names.add(top)
            elif import_names.is_python2_only(top):
                if not (found.optional or found.deferred):
                    is_python2 = True
            elif found.optional:
                if found.module:
                    self._optional.add(top)
            else:
                if found.module:
                    _merge(self._imports, found, auxiliary)
                if top in FOLLOWED:
                    _merge(self._names, found, auxiliary)
        if is_python2:
            self._python2.append(path)

    def code(self) -> Code:
        required = {name.partition(".")[0] for name in self._imports}
        # TensorFlow need not have an attribute that the project itself assigns.
        assigned = tuple(f"{name}." for name in self._assigned)
        names = []
        for use in self._names.values():
            if use.module or not f"{use.name}.".startswith(assigned):
                names.append(use)
        return Code(
            imports=_sorted(self._imports.values()),
            optional_imports=frozenset(self._optional - required),
            names=_sorted(names),
            local_modules=frozenset(self._local_names - required),
            python2=tuple(self._python2),
            files=self._files,
        )


def _merge(uses: dict[str, Use], found: Found, auxiliary: bool) -> None:
    """Record a use. Its origin is the first of the places where the code needs it most."""
    known = uses.get(found.name)
    if known is None:
        uses[found.name] = Use(found.name, found.origin, found.deferred, auxiliary, found.module)
        return
    if (auxiliary, found.deferred) < (known.auxiliary, known.deferred):
        known = replace(known, origin=found.origin, auxiliary=auxiliary)
    if known.deferred and not found.deferred:
        known = replace(known, deferred=False)
    if len(found.module) > len(known.module):
        known = replace(known, module=found.module)
    uses[found.name] = known


def _sorted(uses: Iterable[Use]) -> tuple[Use, ...]:
    return tuple(sorted(uses, key=lambda use: use.name))

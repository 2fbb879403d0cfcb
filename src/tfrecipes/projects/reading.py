"""Reading a project's folder, without running or changing anything in it."""

from __future__ import annotations

import os
from pathlib import Path

from tfrecipes.model import BadInput, Problem, Tie
from tfrecipes.projects import history
from tfrecipes.projects.code import notebooks, walk
from tfrecipes.projects.code.reader import CodeReader, is_tooling
from tfrecipes.projects.facts import Project
from tfrecipes.projects.readers.declarations import read_declarations
from tfrecipes.projects.readers.source import EMPTY_SUBMODULE, refusal
from tfrecipes.resolve.local_builds import FILL_SUBMODULES, empty_submodules
from tfrecipes.system.text import read_text

#: A larger Python file is generated data, and its syntax tree could take gigabytes.
MAX_KB = 1024


def read_project(folder: Path) -> Project:
    if not os.path.isdir(folder):
        state = "is not a folder" if os.path.exists(folder) else "does not exist"
        raise BadInput(f"The project {folder} {state}.", "Name the folder that holds its code.")
    declared, unread = read_declarations(folder)
    declarations = list(declared)
    listing = walk.list_files(folder)
    problems: list[Problem] = [*unread, *listing.problems]
    reader = CodeReader(listing)
    for path in listing.code:
        try:
            if path.endswith(".ipynb"):
                notebook = notebooks.read(folder / path, path)
                found = notebook.declaration
                if found.items or found.python or found.ties:
                    declarations.append(found)
                reader.add(path, notebook.cells)
            elif not is_tooling(path):
                reader.add(path, [("", read_text(folder / path, "Python file", max_kb=MAX_KB))])
        except BadInput as error:
            problems += error.problems
    dated = history.dated(folder, [*listing.code, *listing.dependencies], problems)
    submodules: list[Tie] = []
    for empty in empty_submodules(folder):
        submodules += refusal(empty.name, ".gitmodules", EMPTY_SUBMODULE)
        cause = f"The git submodule {os.path.relpath(empty, folder)} is empty."
        problems.insert(0, Problem(cause, f"Run `{FILL_SUBMODULES}`."))
    problems += reader.problems
    return Project(
        folder, tuple(declarations), reader.code(), dated, tuple(problems), tuple(submodules)
    )

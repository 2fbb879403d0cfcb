"""Finds and reads the files in which a project declares what it needs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tfrecipes.model import BadInput, Problem, Requirements
from tfrecipes.projects.facts import Declaration, LeftOut
from tfrecipes.projects.readers import pip_files, pyproject, variants
from tfrecipes.projects.readers.formats import (
    CONDA,
    DOCKER,
    FORMATS,
    PIP,
    README,
    Format,
    format_of,
)
from tfrecipes.projects.readers.source import ITSELF, Source, is_inside, ties_for
from tfrecipes.resolve.requirements import read_requirements
from tfrecipes.resolve.ties import refusal_of
from tfrecipes.system.text import read_text
from tfrecipes.tables import releases

_MAX_FOLDERS = 20_000
_MAX_FILES = 2000
#: The folders whose files are not about running the project.
_SKIPPED = re.compile(
    r"\..*|docs?|tests?|build|dist|data|node_modules|site-packages|third[-_]?party|vendor|external"
    r"|requirements|__pycache__|.*\.egg-info"
)


def read_declarations(folder: Path) -> tuple[tuple[Declaration, ...], tuple[Problem, ...]]:
    """Return what the project declares, weightiest first, and what could not be read."""
    search = _Search(Path(os.path.abspath(folder)))
    top = search.read_folder(search.root)
    found, problems = top.declarations, top.problems
    if not top.lists_packages and (nested := search.below()):
        found, problems = [*nested.declarations, *found], [*problems, *nested.problems]
    if any(each.items and not _is_dockerfile(each) for each in found):
        found = [replace(x, is_hint=True) if _is_dockerfile(x) else x for x in found]
    own = {each.name for each in found if each.name}
    found = [
        _without(own, each)
        for each in found
        if each != Declaration(each.path, is_hint=each.is_hint)
    ]
    return tuple(sorted(found, key=lambda each: each.is_hint)), tuple(dict.fromkeys(problems))


def read_requirements_file(path: Path) -> Requirements:
    """Read a file of any format for `--requirements`, which refuses a file with a wrong line."""
    path = Path(os.path.abspath(path))
    if path.suffix.lower() == ".ipynb":
        from tfrecipes.projects.code import notebooks

        found = notebooks.declaration(path, path.name)
    else:
        kind = format_of(path.name)
        source = Source(path, read_text(path, "requirements file", max_kb=kind.max_kb))
        if kind is PIP and pip_files.is_plain(source.text):
            return _with_local_packages(read_requirements(path, source.text), source)
        kind.read(source)
        pyproject.follow_local_packages(source)
        if source.problems:
            raise BadInput.of(source.problems)
        found = source.declaration()
    if not (found.items or found.constraints):
        raise BadInput(
            f"{path} names no package.", "To read all of a project's files, use --project FOLDER."
        )
    for line in found.items:
        if not line.is_direct and (why := refusal_of(line.name, found.ties)):
            raise BadInput(why, "Correct that place, or drop the line.")
    left_out = tuple((each.reason, each.text) for each in found.left_out)
    return Requirements(
        str(path),
        found.items,
        found.constraints,
        found.options,
        found.ties,
        python=found.python,
        left_out=left_out,
    )


def _with_local_packages(requirements: Requirements, source: Source) -> Requirements:
    """Add the places of what the local packages among the requirements depend on."""
    source.keep(requirements.items)
    pyproject.follow_local_packages(source)
    listed = {line.text for line in requirements.items}
    more = [line for line in source.declaration().items if line.text not in listed]
    return replace(
        requirements, items=(*requirements.items, *more), ties=(*requirements.ties, *source.ties)
    )


@dataclass
class _Folder:
    declarations: list[Declaration] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    #: The real paths of the requirements files that others include.
    included: set[str] = field(default_factory=set)

    @property
    def lists_packages(self) -> bool:
        return any(each.items and not _is_dockerfile(each) for each in self.declarations)


@dataclass
class _Search:
    root: Path
    files: int = 0

    def read_folder(self, folder: Path) -> _Folder:
        found, names = _Folder(), _names(folder)
        for kind in FORMATS:
            chosen = [name for name in names if re.fullmatch(kind.names, name.lower())]
            if kind is PIP:
                inside = _names(folder / "requirements")
                chosen += [f"requirements/{x}" for x in inside if x.endswith((".txt", ".in"))]
                self._read_pip_files(folder, chosen, found)
                continue
            has_main_file = kind.made_from in map(str.lower, names)
            for name in sorted(chosen, key=variants.preference):
                declaration = self._read(folder / name, kind, found)
                if declaration and has_main_file:
                    direct = tuple(line for line in declaration.items if line.is_direct)
                    optional = tuple(line for line in declaration.optional if line.is_direct)
                    declaration = replace(declaration, items=direct, optional=optional)
                if declaration:
                    found.declarations.append(declaration)
                    if kind not in (CONDA, DOCKER) or declaration.items or declaration.python:
                        break  # The others are alternatives to it.
        return found

    def below(self) -> _Folder | None:
        """Return the nearest folder that declares packages, preferring one with TensorFlow."""
        folders = list(self._subfolders(self.root))
        folders += [each for folder in folders for each in self._subfolders(folder)]
        read = [self.read_folder(each) for each in folders[:_MAX_FOLDERS] if _may_declare(each)]
        unread = []
        if len(folders) > _MAX_FOLDERS:
            cause = f"Only {_MAX_FOLDERS:,} folders were searched for files that declare packages."
            unread.append(Problem(cause, "Name such a file with --requirements."))
        useful = [each for each in read if any(x.items for x in each.declarations)]
        if not useful:
            return _Folder(problems=[*unread, *(x for each in read for x in each.problems)])
        best = min(
            useful, key=lambda x: (not _has_tensorflow(x.declarations), not x.lists_packages)
        )
        main = next(each for each in best.declarations if each.items)
        others = [
            x.path for each in useful if each is not best for x in each.declarations if x.items
        ]
        notes = (LeftOut(path, path, f"in another folder than {main.path}") for path in others)
        noted = replace(main, left_out=(*main.left_out, *notes))
        best.declarations = [noted if each is main else each for each in best.declarations]
        best.problems += unread
        return best

    def _subfolders(self, folder: Path) -> Iterator[Path]:
        _, names, _ = next(os.walk(folder), ("", [], []))
        for path in (folder / name for name in sorted(names)):
            if _SKIPPED.fullmatch(path.name.lower()) or os.path.islink(path):
                continue
            marks = (path / "pyvenv.cfg", path / "conda-meta", path / "bin" / "activate")
            if not any(map(os.path.exists, marks)):
                yield path

    def _read_pip_files(self, folder: Path, names: list[str], found: _Folder) -> None:
        """Take the basic files, and one variant if they lack TensorFlow. The rest are optional."""
        compiled = {name.removesuffix(".txt") + ".in" for name in names if name.endswith(".txt")}
        taken: list[Declaration] = []
        rest: list[Declaration] = []
        has_variant = False
        for name in sorted(set(names) - compiled, key=variants.preference):
            is_included = os.path.realpath(folder / name) in found.included
            each = None if is_included else self._read(folder / name, PIP, found)
            if each is None:
                continue
            is_needed = not _has_tensorflow(taken) and (
                not any(x.items for x in taken)
                or _has_tensorflow([each])
                or (variants.is_for_hardware(name) and not has_variant)
            )
            if "constraints" in variants.words(name):
                if variants.words(name) == {"constraints"}:
                    pins = (*each.items, *each.constraints)
                    rest.append(replace(each, items=(), constraints=pins))
            elif variants.is_basic(name) or (is_needed and not variants.is_for_development(name)):
                taken.append(each)
                has_variant = has_variant or variants.is_for_hardware(name)
            else:
                ties = (*each.ties, *ties_for(each.items, each.options))
                rest.append(Declaration(each.path, optional=each.items, ties=ties))
        found.declarations += [*taken, *rest]

    def _read(self, path: Path, kind: Format, found: _Folder) -> Declaration | None:
        shown = path.relative_to(self.root).as_posix()
        if not is_inside(path, self.root):
            cause = f"{shown} is a link that leaves the project, and was not read."
            found.problems.append(Problem(cause, "Copy the file into the project."))
            return None
        if not os.path.isfile(path):
            return None
        self.files += 1
        if self.files > _MAX_FILES:
            cause = f"Only the first {_MAX_FILES} files that declare packages were read."
            found.problems.append(Problem(cause, "Name the folder of one project."))
            return None
        try:
            source = Source(path, read_text(path, "file", max_kb=kind.max_kb), self.root)
            kind.read(source)
            pyproject.follow_local_packages(source)
        except BadInput as error:
            found.problems += error.problems
            return None
        found.problems += source.problems
        if variants.is_basic(path.name):
            found.included.update(name for name, _ in source.seen)
        return source.declaration()


def _names(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _may_declare(folder: Path) -> bool:
    patterns = "|".join(kind.names for kind in FORMATS if kind is not README)
    return any(re.fullmatch(f"{patterns}|requirements", name.lower()) for name in _names(folder))


def _is_dockerfile(declaration: Declaration) -> bool:
    return format_of(declaration.path.rpartition("/")[2]) is DOCKER


def _has_tensorflow(declarations: Sequence[Declaration]) -> bool:
    return any(line.name in releases.DISTRIBUTIONS for x in declarations for line in x.items)


def _without(own: set[str], declaration: Declaration) -> Declaration:
    """Leave out the lines that name the project itself, as a freeze or an extra may."""
    lines = [line for line in declaration.items if line.name in own]
    return replace(
        declaration,
        items=tuple(line for line in declaration.items if line.name not in own),
        constraints=tuple(line for line in declaration.constraints if line.name not in own),
        optional=tuple(line for line in declaration.optional if line.name not in own),
        left_out=(*declaration.left_out, *(LeftOut(x.name, x.origin, ITSELF) for x in lines)),
    )

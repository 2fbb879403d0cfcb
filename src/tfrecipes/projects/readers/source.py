"""A file that is being read: its text, and what has been found in it so far."""

from __future__ import annotations

import bisect
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from tfrecipes.model import BadInput, Problem, Requirement, Tie
from tfrecipes.model.requirements import logical_lines
from tfrecipes.projects.facts import Declaration, LeftOut
from tfrecipes.resolve.local_builds import FILL_SUBMODULES
from tfrecipes.resolve.requirements import (
    MAX_FILES,
    MAX_KB,
    MAX_REQUIREMENTS,
    EmptySubmodule,
    LineReader,
    MissingPath,
    WrongLine,
    guessed_name,
    included,
    options_for_uv,
)
from tfrecipes.resolve.ties import indexes_in, is_public, is_vendors
from tfrecipes.system import native
from tfrecipes.system.credentials import encode_logins, expand, redact, with_stand_ins
from tfrecipes.system.text import read_text
from tfrecipes.tables import releases

#: The lists that a line can go to.
ITEMS, CONSTRAINTS, OPTIONAL = "items", "constraints", "optional"
ITSELF = "the project itself"
EMPTY_SUBMODULE = f"a git submodule that is empty until you run `{FILL_SUBMODULES}`"
_MAX_PROBLEMS = 10
#: Files name the default index out of habit, which must not displace the user's mirror.
_DEFAULT_INDEX = re.compile(r"https?://pypi\.(python\.)?org(/|$)")


def is_inside(path: Path, root: Path) -> bool:
    """Return whether a path is in the folder once links are followed."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(root))


def tie_to(
    name: str, index: str, origin: str, *, if_listed: bool = False, with_dependencies: bool = False
) -> list[Tie]:
    """Return the tie of a name to an index, or none where the default index serves as well."""
    if is_public(index) or (if_listed and is_vendors(index)):
        return []
    if not re.match(r"(https?|file)://", expand(index)):
        return (
            []
            if if_listed
            else refusal(name, origin, f"the index {redact(index)}, which is no URL")
        )
    url = with_stand_ins(expand(index))
    return [Tie(canonicalize_name(name), url, origin, "", if_listed, with_dependencies)]


def refusal(name: str, origin: str, place: str) -> list[Tie]:
    """Return the tie that keeps a name off every index, as its own place cannot be used."""
    name = canonicalize_name(name)
    # The tool always installs a TensorFlow, and says which.
    if name in releases.DISTRIBUTIONS or not re.fullmatch(r"[a-z\d*]+(-[a-z\d*]+)*", name):
        return []
    return [Tie(name, "", origin, refusal=place)]


def ties_for(lines: Iterable[Requirement], options: Sequence[str]) -> list[Tie]:
    """Return ties that stand for index options, where those hold for these lines alone."""
    pairs = list(zip(options, options[1:]))
    extras = [url for flag, url in pairs if flag in ("--extra-index-url", "--index")]
    main = [url for flag, url in pairs if flag == "--index-url"]
    ties = []
    for line in lines:
        if line.is_direct:
            continue
        for url in (*extras, *main):
            # With several indexes, nothing says which of them a name is on.
            ties += tie_to(
                line.name, url, line.origin, if_listed=bool(extras), with_dependencies=True
            )
    return ties


@dataclass
class _Line(LineReader):
    """Reads one line, and only notes a file that it includes."""

    includes: list[tuple[Path, bool]] = field(default_factory=list)

    def include(self, name: str, folder: Path, constraints: bool) -> None:
        self.includes.append((included(name, folder), constraints))


class Source:
    """`root` is the project's folder, which nothing may leave, or None for a file named alone."""

    def __init__(self, path: Path, text: str, root: Path | None = None) -> None:
        self.path, self.text, self.root = path, text, root
        self.found: dict[str, dict[str, Requirement]] = {ITEMS: {}, CONSTRAINTS: {}, OPTIONAL: {}}
        self.options: list[tuple[str, ...]] = []
        self.ties: list[Tie] = []
        self.left_out: list[LeftOut] = []
        self.problems: list[Problem] = []
        self.python = self.name = self.version = ""
        self.is_lock = self.is_hint = False
        #: The real path of each requirements file that was read, with the list that it went to.
        self.seen: set[tuple[str, str]] = set()
        self._position = self._count = 0
        #: The index options of the optional file that is being read. They are for its lines alone.
        self._optional_options: list[tuple[str, ...]] = []

    def declaration(self) -> Declaration:
        return Declaration(
            self.shown(self.path),
            items=tuple(self.found[ITEMS].values()),
            constraints=tuple(self.found[CONSTRAINTS].values()),
            optional=tuple(self.found[OPTIONAL].values()),
            options=options_for_uv(self.options),
            python=self.python,
            left_out=tuple(self.left_out),
            is_lock=self.is_lock,
            is_hint=self.is_hint,
            name=canonicalize_name(self.name),
            version=self.version,
            ties=tuple(dict.fromkeys(self.ties)),
        )

    def shown(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.root)).as_posix() if self.root else path.name

    def at(self, number: int) -> str:
        """Return the origin of a line of this file."""
        return f"{self.shown(self.path)}:{number}"

    def find(self, pattern: str) -> str:
        """Return the origin of the next match, for formats whose parsers give no line numbers."""
        search = re.compile(pattern, re.MULTILINE).search
        found = search(self.text, self._position) or search(self.text)
        self._position = found.start() if found else self._position
        return self.at(bisect.bisect_left(self._line_ends, self._position) + 1)

    def find_key(self, key: str) -> str:
        return self.find(rf"""^[ \t]*["']?{re.escape(key)}["']?[ \t]*[=:]""")

    @cached_property
    def _line_ends(self) -> list[int]:
        return [found.start() for found in re.finditer("\n", self.text)]

    def add(self, line: str, origin: str, into: str = ITEMS, *, note: str = "") -> None:
        """Take one line in pip's syntax. If it is wrong, note a problem and go on."""
        self._add(line, origin, into, self.path.parent, note)

    def add_lines(self, path: Path, text: str, into: str = ITEMS) -> None:
        """Take all lines of a requirements file."""
        self.seen.add((os.path.realpath(path), into))
        known = set(self.found[into])
        outer, self._optional_options = self._optional_options, []
        for name, index in indexes_in(text).items():
            self.tie(name, index, self.shown(path))
        for number, line in logical_lines(text):
            self._add(line, f"{self.shown(path)}:{number}", into, path.parent)
        if into == OPTIONAL:
            lines = [line for text, line in self.found[into].items() if text not in known]
            self.ties += ties_for(lines, options_for_uv(self._optional_options))
        self._optional_options = outer

    def include(self, path: Path, origin: str, into: str = ITEMS) -> None:
        """Take all lines of a requirements file that this file names."""
        if "\0" not in str(path) and (os.path.realpath(path), into) in self.seen:
            return
        try:
            if len(self.seen) >= MAX_FILES:
                raise WrongLine(f"is past the limit of {MAX_FILES} included files", "Merge some.")
            text = self.read(path)
        except WrongLine as error:
            self.wrong(self.shown(path), origin, error.why, error.fix)
        else:
            self.add_lines(path, text, into)

    def read(self, path: Path) -> str:
        """Return the text of a file that this file names."""
        if not os.path.isfile(path):
            raise WrongLine("is not a file", "Correct the path.")
        if self.root and not is_inside(path, self.root):
            raise WrongLine("is outside the project, and was not read", "Copy it into the project.")
        try:
            return read_text(path, "file", max_kb=MAX_KB)
        except BadInput as error:
            raise WrongLine(f"was not read. {str(error).rstrip('.')}", "Check the path.") from error

    def keep(self, lines: Iterable[Requirement], into: str = ITEMS) -> None:
        for line in lines:
            self.found[into].setdefault(line.text, line)

    def tie(self, name: str, index: str, origin: str) -> None:
        """Note that a package comes from this index alone."""
        replaces_default = any(option[0] == "--index-url" for option in self.options)
        if is_public(index) and replaces_default:
            self.ties.append(Tie(canonicalize_name(name), index, origin))
        else:
            self.ties += tie_to(name, index, origin)

    def refuse(self, name: str, origin: str, place: str) -> None:
        """Note that a package comes from a place that cannot be used, and so from nowhere."""
        self.ties += refusal(name, origin, place)

    def add_first_index(self, url: str) -> None:
        """Add an index that hides the namesakes on the default one."""
        if not is_public(url):
            self.options.append(("--index", encode_logins(expand(url))))

    def leave_out(self, text: str, origin: str, reason: str) -> None:
        self._count_line()
        self.left_out.append(LeftOut(redact(text)[:200], origin, reason))

    def wrong(self, text: str, origin: str, why: str, fix: str) -> None:
        self._count_line()
        if len(self.problems) < _MAX_PROBLEMS:
            self.problems.append(WrongLine(why, fix).problem(text, origin))

    def broken(self, why: str, number: int = 0) -> BadInput:
        """Return the error for a file that cannot be read at all."""
        place = self.at(number) if number else self.shown(self.path)
        return BadInput(f"{place}: {redact(why)[:300].rstrip('.')}.", "Correct the file.")

    def allow_python(self, specifier: str, origin: str) -> None:
        """Set the Pythons that the file allows. An exact version stands for its whole series."""
        exact = re.fullmatch(r"(?:===?)?\s*(\d+(?:\.\d+)?)(?:\.\d+\w*)?(?:\.[*x])?", specifier)
        specifier = f"=={exact[1]}.*" if exact else re.sub(r"(>=?\s*[\d.]+)\.\*", r"\1", specifier)
        try:
            SpecifierSet(specifier)
        except InvalidSpecifier:
            self.wrong(specifier, origin, "is not a Python version", "Write one such as 3.8.")
        else:
            self.python = specifier.replace(" ", "")

    def _count_line(self) -> None:
        self._count += 1
        if self._count > MAX_REQUIREMENTS:
            raise BadInput(
                f"{self.shown(self.path)} is over the limit of {MAX_REQUIREMENTS} requirements.",
                "List only what the project imports.",
            )

    def _add(self, line: str, origin: str, into: str, folder: Path, note: str = "") -> None:
        # Hand-written lists use conda's `=` or a space, and name Python and CUDA as well.
        if python := re.fullmatch(
            r"(?i)python(?:\s*([<>~]=?|==)|\s*=|\s)\s*(\d[^;]*)|python", line
        ):
            if python[2] and into != OPTIONAL:
                self.allow_python((python[1] or "") + python[2], origin)
            return
        if re.match(r"(?i)(cuda|cudnn|cudatoolkit)(?![\w.-])", line):
            self.leave_out(line, origin, "not a Python package")
            return
        pair = re.fullmatch(r"([A-Za-z][\w.-]*)(?:\s*=\s*|\s+)v?(\d[\w.*]*)", line)
        if pair and self.root:
            line, note = f"{pair[1]}=={pair[2]}", "Read with ==, which the file leaves out"
        reader = _Line()
        try:
            self._take(reader, line, folder, origin)
        except WrongLine as error:
            if isinstance(error, EmptySubmodule):
                place = EMPTY_SUBMODULE
            elif isinstance(error, MissingPath):
                place = "a file or folder that is not there"
            else:
                place = ""
            if place and (self.root or into == OPTIONAL):
                self.leave_out(line, origin, place)
            else:
                self.wrong(line, origin, error.why, error.fix)
            if place or re.match(r"-e|--editable|[^-].*://", line):
                self.refuse(guessed_name(line), origin, place or "a place that could not be read")
            return
        self._count_line()
        for item in reader.items:
            if reason := self._unwanted(item, folder):
                self.leave_out(line, origin, reason)
                if reason != ITSELF:
                    self.refuse(item.name or guessed_name(line), origin, reason)
            else:
                self.keep([replace(item, note=item.note or note)], into)
        options = [x for x in reader.options if not _DEFAULT_INDEX.match(x[-1])]
        if into == OPTIONAL:
            self._optional_options += options
        else:
            self.options += options
        for path, constraints in reader.includes:
            if not (constraints and into == OPTIONAL):
                self.include(path, origin, CONSTRAINTS if constraints else into)

    def _take(self, reader: _Line, line: str, folder: Path, origin: str) -> None:
        try:
            reader.take(line, folder, origin, False)
        except MissingPath:  # pip is usually run from the top of the project.
            reader.take(line, self.root or folder, origin, False)

    def _unwanted(self, item: Requirement, folder: Path) -> str:
        """Return why a project's local path is not installed, or an empty string if it is."""
        url = re.search(r"file://([^\s\[#]+)", item.text)
        if not (url and self.root) or "%00" in url[1]:
            return ""
        path = Path(native.url_path(url[1]))
        if path in (self.root.resolve(), folder.resolve(), self.path.parent.resolve()):
            return ITSELF
        return "" if is_inside(path, self.root) else "a path outside the project"

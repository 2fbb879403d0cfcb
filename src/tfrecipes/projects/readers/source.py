"""A project's file that is being read, and what the readers of all formats share."""

from __future__ import annotations

import bisect
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import tomli
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from tfrecipes.model import BadInput, Requirement, Tie
from tfrecipes.projects.facts import Declaration, LeftOut
from tfrecipes.resolve.local_builds import FILL_SUBMODULES
from tfrecipes.resolve.requirements import (
    CONSTRAINTS,
    ITEMS,
    MAX_KB,
    OPTIONAL,
    EmptySubmodule,
    Line,
    MissingPath,
    RequirementsReader,
    WrongLine,
    guessed_name,
    options_for_uv,
    parse_line,
)
from tfrecipes.resolve.ties import is_public, is_vendors
from tfrecipes.system import native
from tfrecipes.system.credentials import encode_logins, expand, redact, with_stand_ins
from tfrecipes.system.text import read_text
from tfrecipes.tables import releases

Table = Mapping[str, Any]
_Value = TypeVar("_Value")

ITSELF = "the project itself"
EMPTY_SUBMODULE = f"a git submodule that is empty until you run `{FILL_SUBMODULES}`"
#: Files name the default index out of habit, which must not displace the user's mirror.
_DEFAULT_INDEX = re.compile(r"https?://pypi\.(python\.)?org(/|$)")
#: Hand-written lists use conda's `=` or a space, and name Python and CUDA as well.
_LOOSE_PIN = re.compile(r"(?P<name>[A-Za-z][\w.-]*)(?:\s*=\s*|\s+)v?(?P<version>\d[\w.*]*)")
_PYTHON_LINE = re.compile(
    r"(?i)python(?:\s*(?P<operator>[<>~]=?|==)|\s*=|\s)\s*(?P<version>\d[^;]*)|python"
)
_CUDA_LINE = re.compile(r"(?i)(cuda|cudnn|cudatoolkit)(?![\w.-])")


class Source(RequirementsReader):
    """A file's text, and what has been found in it so far.

    The reader of each format turns its entries into pip's syntax and adds them here. `root` is
    the project's folder, which nothing may leave, or None for a file that is named alone.
    """

    def __init__(self, path: Path, text: str, root: Path | None = None) -> None:
        super().__init__(path)
        self.text = text
        self.root = root
        self.left_out: list[LeftOut] = []
        self.python = ""
        self.name = ""
        self.version = ""
        self.is_lock = False
        self.is_hint = False
        #: Where in the text `find` last had a match.
        self._position = 0
        #: The index options of the optional file that is being read. They are for its lines alone.
        self._optional_options: list[tuple[str, ...]] = []

    def declaration(self) -> Declaration:
        return Declaration(
            self.shown(self.path),
            items=self.lines(ITEMS),
            constraints=self.lines(CONSTRAINTS),
            optional=self.lines(OPTIONAL),
            options=options_for_uv(self.options),
            python=self.python,
            left_out=tuple(self.left_out),
            is_lock=self.is_lock,
            is_hint=self.is_hint,
            name=canonicalize_name(self.name),
            version=self.version,
            ties=tuple(without_repeats(self.ties)),
        )

    def lines(self, into: str) -> tuple[Requirement, ...]:
        """Return the requirements in one list. Of two with the same text, the first is kept."""
        by_text: dict[str, Requirement] = {}
        for line in self.found[into]:
            by_text.setdefault(line.text, line)
        return tuple(by_text.values())

    def shown(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.root)).as_posix() if self.root else path.name

    def at(self, number: int) -> str:
        """Return the origin of a line of this file."""
        return f"{self.shown(self.path)}:{number}"

    def find(self, pattern: str) -> str:
        """Return the origin of the next match, for formats whose parsers give no line numbers."""
        regex = re.compile(pattern, re.MULTILINE)
        match = regex.search(self.text, self._position) or regex.search(self.text)
        if match:
            self._position = match.start()
        return self.at(bisect.bisect_left(self._line_ends, self._position) + 1)

    def find_key(self, key: str) -> str:
        return self.find(rf"""^[ \t]*["']?{re.escape(key)}["']?[ \t]*[=:]""")

    @cached_property
    def _line_ends(self) -> list[int]:
        return [found.start() for found in re.finditer("\n", self.text)]

    def add(self, line: str, origin: str, into: str = ITEMS) -> None:
        """Take one line in pip's syntax. If it is wrong, note a problem and go on."""
        self.add_line(line, origin, into, self.path.parent)

    def add_lines(self, path: Path, text: str, into: str = ITEMS) -> None:
        if into != OPTIONAL:
            super().add_lines(path, text, into)
            return
        outer_options = self._optional_options
        self._optional_options = []
        known = len(self.lines(OPTIONAL))
        super().add_lines(path, text, OPTIONAL)
        added = self.lines(OPTIONAL)[known:]
        self.ties += ties_for(added, options_for_uv(self._optional_options))
        self._optional_options = outer_options

    def add_line(self, line: str, origin: str, into: str, folder: Path) -> None:
        if python := _PYTHON_LINE.fullmatch(line):
            if python["version"] and into != OPTIONAL:
                self.allow_python((python["operator"] or "") + python["version"], origin)
            return
        if _CUDA_LINE.match(line):
            self.leave_out(line, origin, "not a Python package")
            return
        note = ""
        if self.root and (pin := _LOOSE_PIN.fullmatch(line)):
            line = f"{pin['name']}=={pin['version']}"
            note = "Read with ==, which the file leaves out"
        try:
            parsed = self._parse(line, folder, origin)
        except WrongLine as error:
            self._reject(line, origin, into, error)
            return

        requirement = parsed.requirement
        if requirement and (reason := self._why_not_installed(requirement, folder)):
            self.leave_out(line, origin, reason)
            if reason != ITSELF:
                self.refuse(requirement.name or guessed_name(line), origin, reason)
            return
        if requirement and note:
            requirement = replace(requirement, note=note)
        options = [option for option in parsed.options if not _DEFAULT_INDEX.match(option[-1])]
        if into == OPTIONAL:
            self._optional_options += options
            options = []
        self.store(replace(parsed, requirement=requirement, options=tuple(options)), origin, into)

    def _parse(self, line: str, folder: Path, origin: str) -> Line:
        try:
            return parse_line(line, folder, origin)
        except MissingPath:  # pip is usually run from the top of the project.
            return parse_line(line, self.root or folder, origin)

    def _reject(self, line: str, origin: str, into: str, error: WrongLine) -> None:
        """Report a wrong line. If it names a place, no index's namesake may stand in for it."""
        place = ""
        if isinstance(error, EmptySubmodule):
            place = EMPTY_SUBMODULE
        elif isinstance(error, MissingPath):
            place = "a file or folder that is not there"
        if place and (self.root or into == OPTIONAL):
            self.leave_out(line, origin, place)
        else:
            self.wrong(line, origin, error.why, error.fix)
        if place or re.match(r"-e|--editable|[^-].*://", line):
            self.refuse(guessed_name(line), origin, place or "a place that could not be read")

    def _why_not_installed(self, line: Requirement, folder: Path) -> str | None:
        """Return why a project's local path is left out, or None if it is not."""
        path = local_path(line)
        if path is None or self.root is None:
            return None
        if path in (self.root.resolve(), folder.resolve(), self.path.parent.resolve()):
            return ITSELF
        if not is_inside(path, self.root):
            return "a path outside the project"
        return None

    def include(self, path: Path, origin: str, into: str = ITEMS) -> None:
        try:
            super().include(path, origin, into)
        except WrongLine as error:
            self.wrong(self.shown(path), origin, error.why, error.fix)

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
        self.count_line()
        self.left_out.append(LeftOut(redact(text)[:200], origin, reason))

    def broken(self, why: str, number: int = 0) -> BadInput:
        """Return the error for a file that cannot be read at all."""
        place = self.at(number) if number else self.shown(self.path)
        return BadInput(f"{place}: {redact(why)[:300].rstrip('.')}.", "Correct the file.")

    def allow_python(self, specifier: str, origin: str) -> None:
        """Set the Pythons that the file allows. An exact version stands for its whole series."""
        exact = re.fullmatch(r"(?:===?)?\s*(\d+(?:\.\d+)?)(?:\.\d+\w*)?(?:\.[*x])?", specifier)
        if exact:
            specifier = f"=={exact[1]}.*"
        # Old files write `>=3.6.*`, which the parser refuses.
        specifier = re.sub(r"(>=?\s*[\d.]+)\.\*", r"\1", specifier)
        try:
            SpecifierSet(specifier)
        except InvalidSpecifier:
            self.wrong(specifier, origin, "is not a Python version", "Write one such as 3.8.")
        else:
            self.python = specifier.replace(" ", "")


def is_inside(path: Path, root: Path) -> bool:
    """Return whether a path is in the folder once links are followed."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(root))


def local_path(line: Requirement) -> Path | None:
    """Return the file or folder that a requirement is installed from, if it is a local one."""
    url = re.search(r"file://([^\s\[#]+)", line.text)
    if not url or "%00" in url[1]:
        return None
    return Path(native.url_path(url[1]))


def without_repeats(values: Iterable[_Value]) -> list[_Value]:
    """Return the values in their order, each only once."""
    return list(dict.fromkeys(values))


# Ties: the one place that a package may come from.


def tie_to(
    name: str, index: str, origin: str, *, if_listed: bool = False, with_dependencies: bool = False
) -> list[Tie]:
    """Return the tie of a name to an index, or none where the default index serves as well."""
    if is_public(index) or (if_listed and is_vendors(index)):
        return []
    url = expand(index)
    if not re.match(r"(https?|file)://", url):
        if if_listed:
            return []
        return refusal(name, origin, f"the index {redact(index)}, which is no URL")
    tie = Tie(
        canonicalize_name(name),
        with_stand_ins(url),
        origin,
        if_listed=if_listed,
        with_dependencies=with_dependencies,
    )
    return [tie]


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


# TOML and JSON, whose values may have any type.


def load_toml(source: Source) -> Table:
    try:
        return tomli.loads(source.text)
    except (ValueError, RecursionError) as error:
        raise source.broken(f"This is not valid TOML: {error}") from error


def load_json(source: Source) -> Table:
    try:
        return table(json.loads(source.text))
    except (ValueError, RecursionError) as error:
        raise source.broken(f"This is not valid JSON: {error}") from error


def table(value: object, *keys: str) -> Table:
    """Return the table under these keys, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def listed(value: object) -> list[Any]:
    """Return a list as it is, a single value as a list of one, and None as an empty list."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def tables(value: object) -> list[Table]:
    """Return a list of tables, with an empty one for each entry of another type."""
    return [table(entry) for entry in listed(value)]


# Writing pip's syntax.


def compose(
    name: str, wanted: str, *, extras: object = None, markers: Iterable[object] = ()
) -> str:
    """Return a line in pip's syntax. `wanted` is a specifier, or `@` and a place."""
    if extras:
        name += f"[{','.join(map(str, listed(extras)))}]"
    marker = " and ".join(f"({marker})" for marker in markers if marker)
    if marker:
        return f"{name} {wanted} ; {marker}"
    return f"{name} {wanted}".strip()


def git_url(url: object, revision: object = None, subdirectory: object = None) -> str:
    text = str(url).removeprefix("git+")
    if "://" not in text:  # The short form, git@host:path.
        text = f"ssh://{text.replace(':', '/', 1)}"
    if revision:
        text += f"@{revision}"
    if subdirectory:
        text += f"#subdirectory={subdirectory}"
    return f"git+{text}"

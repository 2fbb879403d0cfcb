"""Reading requirements files, as people write them and as `pip freeze` does on other systems.

`parse_line` says what one line means. `RequirementsReader` collects the lines of a file and of
those that it includes, both for `--requirements` and for a project.
"""

from __future__ import annotations

import os
import re
import shlex
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as Parsed
from packaging.utils import canonicalize_name

from tfrecipes.model import BadInput, Problem, Requirement, Requirements, Tie
from tfrecipes.model.locks import read_header
from tfrecipes.model.requirements import logical_lines
from tfrecipes.resolve.local_builds import FILL_SUBMODULES, is_in_empty_submodule
from tfrecipes.resolve.ties import indexes_in, private_extras
from tfrecipes.system import native
from tfrecipes.system.credentials import (
    encode_logins,
    expand,
    redact,
    unset_variables,
    with_stand_ins,
)
from tfrecipes.system.text import read_text

#: The lists that a requirement can go to. Only a project has optional ones.
ITEMS = "items"
CONSTRAINTS = "constraints"
OPTIONAL = "optional"

MAX_REQUIREMENTS = 50_000
#: With the hashes of every wheel, a thousand packages take several megabytes.
MAX_KB = 64 * 1024
MAX_FILES = 100
_MAX_LINE = 2000
_MAX_PROBLEMS = 10
_OPTION = re.compile(r"(--[\w-]+|-\w)\s*=?\s*(.*)", re.DOTALL)
_SHORT = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
}
#: The options of pip that uv also has, each mapped to uv's name for it.
_WITH_VALUE = {
    "--index-url": "--index-url",
    "--extra-index-url": "--extra-index-url",
    "--find-links": "--find-links",
    "--trusted-host": "--allow-insecure-host",
    "--no-binary": "--no-binary",
    "--only-binary": "--only-binary",
}
_SWITCHES = {"--no-index": "--no-index", "--pre": "--prerelease=allow"}
#: These change nothing: every lock is hashed, and wheels are preferred anyway.
_IGNORED = ("--require-hashes", "--prefer-binary", "--use-feature", "--upgrade", "-U")
_ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2")
#: The folders that conda builds in, which `pip freeze` reports in a conda environment.
_CONDA_BUILD = re.compile(r"_\d{10,}/work(/|$)|/(conda-bld|feedstock_root|croot)/.*/work(/|$)")
_FROM_INDEX = "Taken from the index, as the file names only the folder that conda built them in"
#: The options that may follow a requirement on its line.
_TRAILING_OPTION = re.compile(r"\s--(?:hash|(?:global|install)-option|config-settings)\b")
#: `name @ PLACE ; marker`, where the place is a path or a `file:` URL.
_AT_LOCAL_PLACE = re.compile(
    r"(?P<name>[^@;]+)@\s*(?!\s|(?!file:)[\w+]+://)(?P<place>.+?)(?P<marker>\s+;.*|;\s.*)?"
)
_EGG = re.compile(r"[#&]egg=([A-Za-z0-9][\w.-]*)")


class WrongLine(Exception):
    """A line cannot be used. `why` continues a sentence that starts with the line."""

    def __init__(self, why: str, fix: str) -> None:
        self.why = why
        self.fix = fix


class EmptySubmodule(WrongLine):
    def __init__(self) -> None:
        super().__init__(
            "is in a git submodule that is not checked out", f"Run `{FILL_SUBMODULES}`."
        )


class MissingPath(WrongLine):
    def __init__(self) -> None:
        super().__init__(
            "names a file or folder that is not there",
            "Correct the path. For a package from the index, write its name and version alone.",
        )


@dataclass(frozen=True)
class Line:
    """What one line holds: a requirement, some options, or the path of another file."""

    requirement: Requirement | None = None
    #: Each with its value, under uv's name for it.
    options: tuple[tuple[str, ...], ...] = ()
    included: Path | None = None
    #: The file is included with `-c`.
    includes_constraints: bool = False


def read_requirements(path: Path, text: str | None = None) -> Requirements:
    """Read a file and those that it includes. Every line that is wrong is reported together.

    A caller that has read the file passes its text, as a pipe can be read only once.
    """
    path = Path(os.path.abspath(path))
    if text is None:
        text = read_text(path, "requirements file", max_kb=MAX_KB)
    reader = RequirementsReader(path)
    reader.add_lines(path, text)
    if reader.problems:
        raise BadInput.of(reader.problems)
    if not (reader.found[ITEMS] or reader.found[CONSTRAINTS]):
        raise BadInput(
            f"{path} names no package.", "Check the path, and the command that wrote the file."
        )
    return Requirements(
        path=str(path),
        items=tuple(reader.found[ITEMS]),
        constraints=tuple(reader.found[CONSTRAINTS]),
        options=options_for_uv(reader.options),
        ties=tuple(reader.ties),
        header=read_header(text, str(path)),
    )


class RequirementsReader:
    """Collects what the file at `path` says, with the files that it includes.

    It takes each line as pip would. A project's `Source` extends it to forgive more.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.found: dict[str, list[Requirement]] = {ITEMS: [], CONSTRAINTS: [], OPTIONAL: []}
        self.options: list[tuple[str, ...]] = []
        self.ties: list[Tie] = []
        self.problems: list[Problem] = []
        #: The real path of each requirements file that was read, with the list that it went to.
        self.seen: set[tuple[str, str]] = set()
        self._line_count = 0

    def add_lines(self, path: Path, text: str, into: str = ITEMS) -> None:
        """Take all lines of a requirements file."""
        self.seen.add((os.path.realpath(path), into))
        shown = self.shown(path)
        for name, index in indexes_in(text).items():
            self.tie(name, index, shown)
        for number, line in logical_lines(text):
            self.add_line(line, f"{shown}:{number}", into, path.parent)

    def add_line(self, line: str, origin: str, into: str, folder: Path) -> None:
        """Take one line, whose paths start from `folder`. If it is wrong, note a problem."""
        try:
            self.store(parse_line(line, folder, origin), origin, into)
        except WrongLine as error:
            self.wrong(line, os.path.join(folder, origin), error.why, error.fix)

    def store(self, line: Line, origin: str, into: str) -> None:
        self.options += line.options
        if line.requirement:
            self.count_line()
            self.found[into].append(line.requirement)
        if line.included and not line.includes_constraints:
            self.include(line.included, origin, into)
        elif line.included and into != OPTIONAL:  # An optional file must not bind the others.
            self.include(line.included, origin, CONSTRAINTS)

    def include(self, path: Path, origin: str, into: str = ITEMS) -> None:
        """Take all lines of the file that the line at `origin` names, unless it has been read."""
        if "\0" not in str(path) and (os.path.realpath(path), into) in self.seen:
            return
        if len(self.seen) >= MAX_FILES:
            raise WrongLine(
                f"is past the limit of {MAX_FILES} included files", "Merge some of them."
            )
        self.add_lines(path, self.read(path), into)

    def read(self, path: Path) -> str:
        """Return the text of a file that this file names."""
        if not os.path.isfile(path):
            raise WrongLine(f"names {path}, which is not a file", "Correct the path.")
        return read_text(path, "requirements file", max_kb=MAX_KB)

    def shown(self, path: Path) -> str:
        """Return what messages call a file."""
        return path.name

    def tie(self, name: str, index: str, origin: str) -> None:
        """Note that a package comes from this index alone."""
        self.ties.append(Tie(name, with_stand_ins(index), origin))

    def wrong(self, line: str, origin: str, why: str, fix: str) -> None:
        """Note a line that cannot be used. Only the first few are reported."""
        if len(self.problems) < _MAX_PROBLEMS:
            shown = redact(line)[:100].encode(errors="replace").decode()
            self.problems.append(Problem(f"{origin}: {shown!r} {why}.", fix))
        self.count_line()

    def count_line(self) -> None:
        """Count a line towards the limit, which keeps a huge file from taking minutes."""
        self._line_count += 1
        if self._line_count > MAX_REQUIREMENTS:
            raise BadInput(
                f"{self.shown(self.path)} is over the limit of {MAX_REQUIREMENTS} requirements.",
                "List only what the project imports.",
            )


def with_packages(theirs: Requirements | None, texts: Sequence[str], origin: str) -> Requirements:
    """Return the requirements with more packages, as the user typed them on the command line."""
    lines = []
    for text in texts:
        try:
            lines.append(parse_requirement(text, Path.cwd(), origin))
        except WrongLine as error:
            raise BadInput(f"{origin}: {redact(text)!r} {error.why}.", error.fix) from error
    theirs = theirs or Requirements(origin, ())
    return replace(theirs, items=(*theirs.items, *lines))


def parse_line(line: str, folder: Path, origin: str) -> Line:
    """Return what a line of a file in `folder` holds, or raise `WrongLine`."""
    if "\0" in line:
        raise WrongLine("is not text", "Name a pip requirements file.")
    name, value = _split_option(line)
    if not name:
        return Line(requirement=parse_requirement(line, folder, origin))
    if name == "--editable":
        return Line(requirement=_editable(_unquoted(value), folder, origin))
    if name in ("--requirement", "--constraint"):
        if "://" in value:
            raise WrongLine("includes a URL", "Download that file, and name the copy.")
        path = _local(_with_variables(_unquoted(value)), folder)
        return Line(included=path, includes_constraints=name == "--constraint")
    return Line(options=_parse_options(line, folder))


def _split_option(text: str) -> tuple[str, str]:
    """Return an option's long name and what follows it. Both are empty if it is no option."""
    option = _OPTION.fullmatch(text)
    if not option:
        return "", ""
    return _SHORT.get(option[1], option[1]), option[2]


def _parse_options(line: str, folder: Path) -> tuple[tuple[str, ...], ...]:
    try:
        words = shlex.split(encode_logins(expand(line)).replace("\\", "/"))
    except ValueError as error:
        raise WrongLine("has an unclosed quote", "Close it.") from error
    options: list[tuple[str, ...]] = []
    while words:
        name, value = _split_option(words.pop(0))
        if name in (*_WITH_VALUE, "--use-feature") and not value:
            if not words:
                raise WrongLine(f"gives {name} no value", "Add one.")
            value = words.pop(0)
        if name == "--find-links" and "://" not in value:
            value = str(_local(value, folder))
            if not os.path.exists(value):  # pip also ignores a missing folder.
                continue
        if name in ("--no-binary", "--only-binary"):
            options += [(name, package) for package in value.split(",")]
        elif name in _WITH_VALUE:
            options.append((_WITH_VALUE[name], value))
        elif name in _SWITCHES:
            options.append((_SWITCHES[name],))
        elif name not in _IGNORED:
            raise WrongLine("is not an option of a requirements file", _advice(line))
    return tuple(options)


def parse_requirement(line: str, folder: Path, origin: str) -> Requirement:
    """Return the package, path or URL on a line, in one spelling and with its paths in full."""
    text = _TRAILING_OPTION.split(line)[0].strip()
    if len(text) > _MAX_LINE:
        raise WrongLine(f"is over the limit of {_MAX_LINE} characters", "Name a requirements file.")
    # A marker may rule the line out, and then its variables need not be set.
    expanded = expand(text) if ";" in text else _with_variables(text)
    # A lock keeps a remote URL's variables, which may hold passwords.
    is_remote = re.search(r"(?<!file)://", text)
    text = with_stand_ins(text if is_remote else expanded)

    if re.match(r"[\w+]+://|file:", text):  # A URL alone.
        if egg := _EGG.search(text):
            return _named(f"{egg[1]} @ {text}", folder, origin)
        if text.startswith("file:"):
            return _from_path(text, folder, origin)
        return Requirement(_wheel_name(text), text, origin)
    if re.match(r"\w[\w.-]*\s*(\[[^]]*\])?\s*@", text):  # `name @ place`.
        return _named(text, folder, origin)
    if re.match(r"[.~]|[^<>=;]*[/\\]", text) or text.endswith(_ARCHIVES):
        return _from_path(text, folder, origin)
    # Clean up the full-width signs and invisible marks in text pasted from a web page.
    text = re.sub("[\u200b-\u200f\u2060]", "", unicodedata.normalize("NFKC", text))
    text = text.translate(str.maketrans("‘’“”", "''\"\""))
    return _named(text, folder, origin)


def _named(text: str, folder: Path, origin: str) -> Requirement:
    """Return a requirement that starts with its package's name."""
    local = _AT_LOCAL_PLACE.fullmatch(text)
    standard = text
    if local:  # The parser takes only a URL, so one stands in for the path.
        standard = f"{local['name']} @ file:///x {local['marker'] or ''}"
    try:
        parsed = Parsed(standard)
    except (InvalidRequirement, RecursionError) as error:
        raise WrongLine("is not a requirement", _advice(text)) from error
    parsed.name = canonicalize_name(parsed.name)
    if local:
        place = local["place"]
        if url := _local_url(place, folder):
            parsed.url = url
        elif place.startswith("file:") and _CONDA_BUILD.search(place):
            return _from_index_instead(parsed, place, folder, origin)
        elif parsed.marker:  # It may be for another system. If not, uv names it.
            parsed.url = place
        else:
            raise MissingPath
    return Requirement(parsed.name, str(parsed), origin)


def _from_index_instead(
    parsed: Parsed, build_folder: str, folder: Path, origin: str
) -> Requirement:
    """Return the index's package for a line that names the folder that conda built it in."""
    text = parsed.name
    # Such a path gives a version only if it ends in a wheel's name.
    if version := re.search(r"/[^/-]+-(\d+(?:\.\w+)*)-[^/]+\.whl", build_folder):
        text += f"=={version[1]}"
    if parsed.marker:
        text += f"; {parsed.marker}"
    return replace(parse_requirement(text, folder, origin), note=_FROM_INDEX)


def _editable(value: str, folder: Path, origin: str) -> Requirement:
    if re.search(r"://|file:|\s@\s", expand(value)):
        found = parse_requirement(value, folder, origin)
    else:  # Even a bare word is a folder here.
        found = _from_path(_with_variables(value), folder, origin)
    # uv installs only a folder as editable; a repository is installed as it stands.
    if found.text.startswith("file:"):
        return replace(found, text=f"-e {found.text}")
    named = re.fullmatch(
        r"[\w.-]+(\[.*?\])?\s*@ (file:[^\s#]+)(?:#egg=[\w.-]+)?( ; .*)?", found.text
    )
    if named and is_unhashable(found):
        extras, url, marker = named.groups("")
        return replace(found, text=f"-e {url}{extras}{marker}")
    return found


def _from_path(text: str, folder: Path, origin: str) -> Requirement:
    extras = ""
    if match := re.search(r"\[[\w, .-]*\]$", text):
        extras = match[0].replace(" ", "")
        text = text[: match.start()]
    url = _local_url(text, folder)
    if url is None:
        raise MissingPath
    return Requirement(_wheel_name(url), url + extras, origin)


def _local_url(place: str, folder: Path) -> str | None:
    """Return the full URL of a path or a `file:` URL, or None if nothing is there."""
    spellings = [place]
    fragment = ""
    if place.startswith("file:"):
        name = re.sub(r"(?i)^file:(//localhost(?=/)|//(?=[/.~]))?", "", place)
        name, hash_sign, rest = name.partition("#")
        spellings = [native.url_path(name), name]
        fragment = hash_sign + rest
    for name in spellings:
        if not name or "\0" in name:
            continue
        # pip resolves such a path from its working directory, which is usually the file's folder.
        for base in (folder, Path.cwd()):
            path = _local(name, base)
            if is_in_empty_submodule(path):
                raise EmptySubmodule
            if os.path.exists(path):
                return path.resolve().as_uri() + fragment
    return None


def _local(name: str, folder: Path) -> Path:
    """Locate a path from a requirements file, which may be written with Windows backslashes."""
    path = folder / os.path.expanduser(name)
    return path if os.path.exists(path) else folder / name.replace("\\", "/")


def _with_variables(text: str) -> str:
    if unset := unset_variables(text):
        raise WrongLine(f"needs the variable {unset[0]}, which is not set", "Set it.")
    return expand(text)


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _wheel_name(url: str) -> str:
    try:
        file = unquote(urlsplit(url).path.rpartition("/")[2])
    except ValueError as error:
        raise WrongLine("is not a valid URL", "Correct it.") from error
    return canonicalize_name(file.partition("-")[0]) if file.endswith(".whl") else ""


def _advice(line: str) -> str:
    if re.match(r"(name|channels|dependencies):|- \w|\[[\w.-]+\]", line):
        return "If the file is conda's or TOML, give it its usual name, such as environment.yml."
    pair = re.match(r"([A-Za-z][\w.-]*)(?:\s*[=:]\s*|\s+)v?(\d[\w.*]*)", line)
    if pair:
        return f"Write {pair[1]}=={pair[2]}."
    return "Write one requirement a line, such as numpy==1.19.5 or numpy>=1.19,<2."


def is_unhashable(line: Requirement) -> bool:
    """Return whether a line names a folder or a repository, which a hashed lock cannot hold."""
    url = re.search(r"(?P<vcs>\w+\+)?\w+://[^\s\[#?]*", line.text)
    if not url or url[0].endswith(_ARCHIVES):
        return False
    return bool(url["vcs"]) or url[0].startswith("file:")


def unlocked(requirements: Requirements) -> list[str]:
    """Return installer arguments for the unhashable lines. Their dependencies are in the lock."""
    copied = []
    editable = []
    for line in requirements.items:
        if not is_unhashable(line):
            continue
        text = expand(line.text)
        if text.startswith("-e "):
            editable.append(f"--editable={text.removeprefix('-e ')}")
        else:
            copied.append(text)
    # If one line copies a folder and another makes it editable, the later install stays.
    return copied + editable


def guessed_name(line: str) -> str:
    """Return the package that a line with a path or a URL gives, or most likely gives."""
    text = re.sub(r"^(-e|--editable)[\s=]*", "", line).strip("\"'")
    named = _EGG.search(text) or re.match(r"([A-Za-z0-9][\w.-]*)\s*(\[[^]]*\])?\s*@", text)
    if named:
        return canonicalize_name(named[1])
    # Otherwise a folder, a repository or an archive is usually called after its package.
    path = re.split(r"[#?;\[]", unquote(text))[0]
    last_part = path.replace("\\", "/").strip().rstrip("/").rpartition("/")[2]
    without_revision = last_part.partition("@")[0].removesuffix(".git")
    name = re.split(r"-\d", without_revision)[0]
    return canonicalize_name(name) if re.fullmatch(r"[A-Za-z0-9][\w.-]*", name) else ""


def options_for_uv(options: list[tuple[str, ...]]) -> tuple[str, ...]:
    """Return the options without repeats, which uv refuses. As in pip, the last index wins."""
    main_index: tuple[str, ...] = ()
    others = []
    for option in options:
        if option[0] == "--index-url":
            main_index = option
        elif option not in others:
            others.append(option)
    words = list(main_index)
    for option in others:
        words += option
    if any(option[0] == "--extra-index-url" for option in others):
        # pip takes the highest version on any index. A stranger's namesake can always have that,
        # so the versions on a private index come first.
        has_private = any(private_extras(option) for option in others)
        strategy = "unsafe-first-match" if has_private else "unsafe-best-match"
        words.append(f"--index-strategy={strategy}")
    return tuple(words)

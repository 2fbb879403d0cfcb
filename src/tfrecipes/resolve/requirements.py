"""Requirements files as people write them, and as `pip freeze` writes them on other systems."""

from __future__ import annotations

import os
import re
import shlex
import unicodedata
from dataclasses import dataclass, field, replace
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


def read_requirements(path: Path, text: str | None = None) -> Requirements:
    """Read a file and those that it includes. Every line that is wrong is reported together.

    A caller that has read the file passes its text, as a pipe can be read only once.
    """
    path = Path(os.path.abspath(path))
    text = read_text(path, "requirements file", max_kb=MAX_KB) if text is None else text
    reader = LineReader()
    reader.read(path, text, constraints=False)
    if reader.problems:
        raise BadInput.of(reader.problems)
    if not (reader.items or reader.constraints):
        raise BadInput(
            f"{path} names no package.", "Check the path, and the command that wrote the file."
        )
    parts = (
        str(path),
        tuple(reader.items),
        tuple(reader.constraints),
        options_for_uv(reader.options),
        tuple(reader.ties),
    )
    header = read_header(text, str(path))
    return Requirements(*parts, header)


def is_unhashable(line: Requirement) -> bool:
    """Return whether a line names a folder or a repository, which a hashed lock cannot hold."""
    place = re.search(r"(\w+\+)?\w+://[^\s\[#?]*", line.text)
    return bool(
        place and (place[1] or re.match("file:", place[0])) and not place[0].endswith(_ARCHIVES)
    )


def unlocked(requirements: Requirements) -> list[str]:
    """Return installer arguments for the unhashable lines. Their dependencies are in the lock."""
    texts = [expand(line.text) for line in requirements.items if is_unhashable(line)]
    # If one line copies a folder and another makes it editable, the later install stays.
    texts.sort(key=lambda text: text.startswith("-e "))
    return [f"--editable={text[3:]}" if text.startswith("-e ") else text for text in texts]


def guessed_name(line: str) -> str:
    """Return the package that a line with a path or a URL gives, or most likely gives."""
    text = re.sub(r"^(-e|--editable)[\s=]*", "", line).strip("\"'")
    named = re.search(r"[#&]egg=([A-Za-z0-9][\w.-]*)", text)
    named = named or re.match(r"([A-Za-z0-9][\w.-]*)\s*(\[[^]]*\])?\s*@", text)
    if named:
        return canonicalize_name(named[1])
    # Otherwise a folder, a repository or an archive is usually called after its package.
    path = re.split(r"[#?;\[]", unquote(text))[0].replace("\\", "/").strip().rstrip("/")
    last = path.rpartition("/")[2].partition("@")[0].removesuffix(".git")
    name = re.split(r"-\d", last)[0]
    return canonicalize_name(name) if re.fullmatch(r"[A-Za-z0-9][\w.-]*", name) else ""


def options_for_uv(options: list[tuple[str, ...]]) -> tuple[str, ...]:
    """Return the options without repeats, which uv refuses. As in pip, the last index wins."""
    index = [option for option in options if option[0] == "--index-url"][-1:]
    rest = [option for option in dict.fromkeys(options) if option[0] != "--index-url"]
    if any(option[0] == "--extra-index-url" for option in rest):
        # pip takes the highest version on any index. A stranger's namesake can always have that,
        # so the versions on a private index come first.
        has_private = any(private_extras(option) for option in rest)
        strategy = "unsafe-first-match" if has_private else "unsafe-best-match"
        rest.append((f"--index-strategy={strategy}",))
    return tuple(word for option in (*index, *rest) for word in option)


@dataclass
class LineReader:
    """Collects what the lines of requirements files say."""

    items: list[Requirement] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    options: list[tuple[str, ...]] = field(default_factory=list)
    ties: list[Tie] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    seen: set[tuple[str, bool]] = field(default_factory=set)

    def read(self, path: Path, text: str, *, constraints: bool) -> None:
        self.seen.add((os.path.realpath(path), constraints))
        for name, index in indexes_in(text).items():
            self.ties.append(Tie(name, with_stand_ins(index), path.name))
        for number, line in logical_lines(text):
            if len(self.problems) >= _MAX_PROBLEMS:
                return
            if len(self.items) + len(self.constraints) >= MAX_REQUIREMENTS:
                raise BadInput(
                    f"{path} is over the limit of {MAX_REQUIREMENTS} requirements.",
                    "List only what the project imports.",
                )
            origin = f"{path.name}:{number}"
            try:
                self.take(line, path.parent, origin, constraints)
            except WrongLine as error:
                self.problems.append(error.problem(line, f"{path}:{number}"))

    def take(self, line: str, folder: Path, origin: str, constraints: bool) -> None:
        if "\0" in line:
            raise WrongLine("is not text", "Name a pip requirements file.")
        into = self.constraints if constraints else self.items
        option = _OPTION.fullmatch(line)
        if not option:
            into.append(parse_requirement(line, folder, origin))
            return
        name, value = _SHORT.get(option[1], option[1]), option[2]
        if name in ("--requirement", "--constraint"):
            self.include(_unquoted(value), folder, constraints or name == "--constraint")
        elif name == "--editable":
            into.append(_editable(_unquoted(value), folder, origin))
        else:
            self._options(line, folder)

    def include(self, name: str, folder: Path, constraints: bool) -> None:
        path = included(name, folder)
        if (os.path.realpath(path), constraints) in self.seen:
            return
        if len(self.seen) >= MAX_FILES:
            raise WrongLine(
                f"is past the limit of {MAX_FILES} included files", "Merge some of them."
            )
        if not os.path.isfile(path):
            raise WrongLine(f"names {path}, which is not a file", "Correct the path.")
        text = read_text(path, "requirements file", max_kb=MAX_KB)
        self.read(path, text, constraints=constraints)

    def _options(self, line: str, folder: Path) -> None:
        try:
            words = shlex.split(encode_logins(expand(line)).replace("\\", "/"))
        except ValueError as error:
            raise WrongLine("has an unclosed quote", "Close it.") from error
        while words:
            option = _OPTION.fullmatch(words.pop(0))
            name, value = (_SHORT.get(option[1], option[1]), option[2]) if option else ("", "")
            if name in (*_WITH_VALUE, "--use-feature") and not value:
                if not words:
                    raise WrongLine(f"gives {name} no value", "Add one.")
                value = words.pop(0)
            if name == "--find-links" and "://" not in value:
                value = str(_local(value, folder))
                if not os.path.exists(value):  # pip also ignores a missing folder.
                    continue
            if name in _WITH_VALUE:
                values = value.split(",") if name.endswith("-binary") else [value]
                self.options += [(_WITH_VALUE[name], each) for each in values]
            elif name in _SWITCHES:
                self.options.append((_SWITCHES[name],))
            elif name not in _IGNORED:
                raise WrongLine("is not an option of a requirements file", _advice(line))


class WrongLine(Exception):
    """A line cannot be used. `why` continues a sentence that starts with the line."""

    def __init__(self, why: str, fix: str) -> None:
        self.why, self.fix = why, fix

    def problem(self, line: str, origin: str) -> Problem:
        shown = redact(line)[:100].encode(errors="replace").decode()
        return Problem(f"{origin}: {shown!r} {self.why}.", self.fix)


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


def included(name: str, folder: Path) -> Path:
    """Return the path that a `-r` or `-c` line names."""
    if "://" in name:
        raise WrongLine("includes a URL", "Download that file, and name the copy.")
    return _local(_filled(name), folder)


def _filled(text: str) -> str:
    if unset := unset_variables(text):
        raise WrongLine(f"needs the variable {unset[0]}, which is not set", "Set it.")
    return expand(text)


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _local(name: str, folder: Path) -> Path:
    """Locate a path from a requirements file, which may be written with Windows backslashes."""
    path = folder / os.path.expanduser(name)
    return path if os.path.exists(path) else folder / name.replace("\\", "/")


def _editable(value: str, folder: Path, origin: str) -> Requirement:
    if re.search(r"://|file:|\s@\s", expand(value)):
        found = parse_requirement(value, folder, origin)
    else:  # Even a bare word is a folder here.
        found = _from_path(_filled(value), folder, origin)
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


def parse_requirement(line: str, folder: Path, origin: str) -> Requirement:
    text = re.split(r"\s--(?:hash|(?:global|install)-option|config-settings)\b", line)[0].strip()
    if len(text) > _MAX_LINE:
        raise WrongLine(f"is over the limit of {_MAX_LINE} characters", "Name a requirements file.")
    filled = _filled(text) if ";" not in text else expand(text)  # Its marker may rule it out.
    # A lock keeps a remote URL's variables, which may hold passwords.
    text = with_stand_ins(text if re.search(r"(?<!file)://", text) else filled)
    if re.match(r"[\w+]+://|file:", text):
        egg = re.search(r"[#&]egg=([A-Za-z0-9][\w.-]*)", text)
        if egg:
            text = f"{egg[1]} @ {text}"
        elif text.startswith("file:"):
            return _from_path(text, folder, origin)
        else:
            return Requirement(_wheel_name(text), text, origin)
    elif not re.match(r"\w[\w.-]*\s*(\[[^]]*\])?\s*@", text):
        if re.match(r"[.~]|[^<>=;]*[/\\]", text) or text.endswith(_ARCHIVES):
            return _from_path(text, folder, origin)
        # Clean up the full-width signs and invisible marks in text pasted from a web page.
        text = re.sub("[\u200b-\u200f\u2060]", "", unicodedata.normalize("NFKC", text))
        text = text.translate(str.maketrans("‘’“”", "''\"\""))
    local = re.fullmatch(r"([^@;]+)@\s*(?!\s|(?!file:)[\w+]+://)(.+?)(\s+;.*|;\s.*)?", text)
    try:
        parsed = Parsed(f"{local[1]} @ file:///x {local[3] or ''}" if local else text)
    except (InvalidRequirement, RecursionError) as error:
        raise WrongLine("is not a requirement", _advice(text)) from error
    name = parsed.name = canonicalize_name(parsed.name)
    if local:
        parsed.url = _local_url(local[2], folder)
        if not parsed.url and local[2].startswith("file:") and _CONDA_BUILD.search(local[2]):
            # Such a path gives a version only if it ends in a wheel's name.
            version = re.search(r"/[^/-]+-(\d+(?:\.\w+)*)-[^/]+\.whl", local[2])
            pin = f"=={version[1]}" if version else ""
            marker = f"; {parsed.marker}" if parsed.marker else ""
            return replace(
                parse_requirement(f"{name}{pin}{marker}", folder, origin), note=_FROM_INDEX
            )
        if not parsed.url and not parsed.marker:
            raise MissingPath
        parsed.url = parsed.url or local[2]  # It may be for another system. If not, uv names it.
    return Requirement(name, str(parsed), origin)


def _local_url(place: str, folder: Path) -> str | None:
    """Return the full URL of a path or a `file:` URL, or None if nothing is there."""
    names, fragment = [place], ""
    if place.startswith("file:"):
        name = re.sub(r"(?i)^file:(//localhost(?=/)|//(?=[/.~]))?", "", place)
        name, mark, rest = name.partition("#")
        names, fragment = [native.url_path(name), name], mark + rest
    # pip resolves such a path from its working directory, which is usually the file's folder.
    paths = (_local(name, base) for name in names if name for base in (folder, Path.cwd()))
    for path in paths:
        if "\0" in str(path):
            continue
        if is_in_empty_submodule(path):
            raise EmptySubmodule
        if os.path.exists(path):
            return path.resolve().as_uri() + fragment
    return None


def _from_path(text: str, folder: Path, origin: str) -> Requirement:
    extras = re.search(r"\[[\w, .-]*\]$", text)
    url = _local_url(text[: extras.start()] if extras else text, folder)
    if url is None:
        raise MissingPath
    return Requirement(
        _wheel_name(url), url + (extras[0].replace(" ", "") if extras else ""), origin
    )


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

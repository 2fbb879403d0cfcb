"""What people write for pip: requirements files, saved listings, and `pip install` commands."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tfrecipes.model import Requirement, Tie
from tfrecipes.model.requirements import logical_lines
from tfrecipes.projects.readers import conda
from tfrecipes.projects.readers.source import Source, refusal, tie_to, ties_for
from tfrecipes.resolve.requirements import WrongLine, guessed_name, parse_requirement

#: People save these listings under the name of a requirements file.
_CONDA_YAML = re.compile(r"(?m)^dependencies:[ \t]*\n[ \t]*[-#]")
_CONDA_EXPORT = re.compile(r"(?m)^(@EXPLICIT|[\w.-]+=\d[\w.!+]*=\w[\w.+]*)[ \t]*$")
_CONDA_TABLE = re.compile(r"(?m)^# Name +Version +Build.*\n\w[\w.-]* +\d")
_PIP_TABLE = re.compile(r"(?m)^Package +Version.*\n-+ +-+")

_MAX_COMMAND = 20_000
_PIP = re.compile(r"[!%]*(?:.*[/\\])?pip[\d.]*(?:\.exe)?")
_SEPARATORS = ("&&", "||", "|", "&", ";")
#: The options that the next word belongs to.
_WITH_VALUE = re.compile(
    r"-[a-zA-Z]*[rcift]|--(requirement|constraint|(extra-)?index-url|(default-)?index|find-links|target|prefix"
    r"|root|src|platform|python(-version)?|implementation|abi|(no|only)-binary|progress-bar|proxy"
    r"|(upgrade|index)-strategy|trusted-host|(default-)?timeout|retries|cache-dir|log|(client-)?cert"
    r"|use-(feature|deprecated)|(global|install)-option|config-settings|root-user-action|report"
    r"|exists-action|group)"
)
#: A package from the index or from a URL. A command's paths depend on where it was run.
_PACKAGE = re.compile(
    r"[A-Za-z0-9][\w.-]*(\[[\w, .-]*\])?\s*([<>=!~;(].*)?|([\w.\[\], -]+@\s*)?(?!file:)[\w+]+://.+"
)


def is_plain(text: str) -> bool:
    """Return whether the text is in pip's own format, and is not a listing."""
    return not any(x.search(text) for x in (_CONDA_YAML, _CONDA_EXPORT, _CONDA_TABLE, _PIP_TABLE))


def read(source: Source) -> None:
    if _CONDA_YAML.search(source.text):
        conda.read_environment(source)
    elif _CONDA_EXPORT.search(source.text) or _CONDA_TABLE.search(source.text):
        conda.read_listing(source)
    elif header := _PIP_TABLE.search(source.text):
        _read_pip_list(source, header_end=source.text.count("\n", 0, header.end()) + 1)
    else:
        source.add_lines(source.path, source.text)


def _read_pip_list(source: Source, header_end: int) -> None:
    for number, line in logical_lines(source.text):
        # pip's warnings land among the rows when both of its streams are saved.
        if number <= header_end or re.match(r"WARNING|\[notice\]|You (are|should) |Note:", line):
            continue
        words = line.split()
        if len(words) > 2 and re.match(r"/|[A-Za-z]:[\\/]", words[2]):
            source.leave_out(line, source.at(number), "installed from a folder of the author's")
            source.refuse(words[0], source.at(number), "a folder of the author's")
        else:
            source.add("==".join(words[:2]), source.at(number))


# Commands, as Dockerfiles, READMEs and notebooks hold them.


@dataclass
class _Command:
    """What follows `pip`, up to the end of that command."""

    operands: list[str] = field(default_factory=list)
    #: Each option that has a value, with that value.
    options: list[tuple[str, str]] = field(default_factory=list)


def from_command(line: str, origin: str) -> tuple[Requirement, ...]:
    """Return the packages that a shell line installs with pip.

    Words that cannot be known without running the line, such as variables and paths, are skipped.
    """
    found: list[Requirement] = []
    for command in _commands(line):
        if command.operands[:1] == ["install"]:
            found += _packages(command, origin)
    return tuple(found)


def ties_of_command(line: str, origin: str, settings: dict[str, str]) -> list[Tie]:
    """Return the ties of the packages that a shell line installs from another place.

    `settings` are the variables in force, such as PIP_INDEX_URL. The line may add to them.
    """
    for name, value in re.findall(r"""\b(PIP_\w*INDEX_URL)=["']?([^\s"';]+)""", line):
        settings[name] = value
    ties = []
    for command in _commands(line):
        if command.operands[:2] == ["config", "set"] and len(command.operands) == 4:
            key = command.operands[2].rpartition(".")[2]
            settings[f"PIP_{key.upper().replace('-', '_')}"] = command.operands[3]
        if command.operands[:1] != ["install"]:
            continue
        options = _index_options(command, settings)
        ties += ties_for(_packages(command, origin), options)
        if any(flag in ("-r", "--requirement") for flag, _ in command.options):
            # The file is not known from here, so each name is asked for at that index first.
            urls = options[1::2]
            for url in urls:
                ties += tie_to("*", url, origin, if_listed=True, with_dependencies=True)
        for word in command.operands[1:]:
            is_path = "://" not in word and ("/" in word or word.endswith(".whl"))
            if is_path or "file:" in word:
                ties += refusal(guessed_name(word), origin, "a path on the author's machine")
    return ties


def _packages(command: _Command, origin: str) -> list[Requirement]:
    found = []
    for word in command.operands[1:]:
        is_file = "://" not in word and re.search(r"\.(whl|zip|gz|tgz|bz2|txt)$", word)
        if _PACKAGE.fullmatch(word) and not is_file and not re.search(r"[${}`]", word):
            with suppress(WrongLine):
                found.append(parse_requirement(word, Path(), origin))
    return found


def _index_options(command: _Command, settings: Mapping[str, str]) -> list[str]:
    main = settings.get("PIP_INDEX_URL", "")
    extras = settings.get("PIP_EXTRA_INDEX_URL", "").split()
    for flag, value in command.options:
        if flag in ("-i", "--index-url", "--default-index"):
            main = value
        elif flag in ("--extra-index-url", "--index"):
            extras.append(value)
    options = ["--index-url", main] if main else []
    for url in extras:
        options += ["--extra-index-url", url]
    return options


def _commands(line: str) -> Iterator[_Command]:
    if "pip" not in line or len(line) > _MAX_COMMAND:
        return
    words = _words(line)
    for word in words:
        if _PIP.fullmatch(word):
            yield _command(words)


def _command(words: Iterator[str]) -> _Command:
    command = _Command()
    for word in words:
        if word in _SEPARATORS:
            break
        if _WITH_VALUE.fullmatch(word):
            # In `-qi URL`, the value belongs to the last letter.
            flag = word if word.startswith("--") else f"-{word[-1]}"
            command.options.append((flag, next(words, "")))
        elif joined := re.fullmatch(r"(--[\w-]+=|-[ir])(.+)", word):
            command.options.append((joined[1].removesuffix("="), joined[2]))
        elif re.fullmatch(r"[\d&]?>>?|<", word):  # A redirection, with its file.
            next(words, "")
        elif not re.match(r"-|[\d&]?[<>]", word):
            command.operands.append(word)
    return command


def _words(line: str) -> Iterator[str]:
    """Split a line as a shell does, except that an unquoted `numpy>=1.16` stays one word."""

    def respace(match: re.Match[str]) -> str:
        quoted, separator, operator = match.groups()
        if separator:  # Set it apart. The end of a line also ends a command.
            return f" {separator.strip() or ';'} "
        return quoted or operator  # This closes the spaces in `numpy == 1.16`.

    line = re.sub(r"(?:^|\s)#.*", "", line.replace("\\\n", " "))
    line = re.sub(r"""("[^"]*"|'[^']*')|(&&|\|\|?|;|\n)| ?([=<>~!]=) ?""", respace, line)
    with suppress(ValueError):  # A line with an unclosed quote installs nothing.
        yield from shlex.split(line)

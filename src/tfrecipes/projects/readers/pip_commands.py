"""The packages of `pip install` commands, as Dockerfiles, READMEs and notebooks hold them."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tfrecipes.model import Requirement, Tie
from tfrecipes.projects.readers.source import refusal, tie_to, ties_for
from tfrecipes.resolve.requirements import WrongLine, guessed_name, parse_requirement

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
            for url in options[1::2]:
                ties += tie_to("*", url, origin, if_listed=True, with_dependencies=True)
        for word in command.operands[1:]:
            is_path = "://" not in word and ("/" in word or word.endswith(".whl"))
            if is_path or "file:" in word:
                ties += refusal(guessed_name(word), origin, "a path on the author's machine")
    return ties


@dataclass
class _Command:
    """What follows `pip`, up to the end of that command."""

    operands: list[str] = field(default_factory=list)
    #: Each option that has a value, with that value.
    options: list[tuple[str, str]] = field(default_factory=list)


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
        elif joined := re.fullmatch(r"(--[\w-]+)=(.+)|(-[ir])(.+)", word):
            command.options.append((joined[1] or joined[3], joined[2] or joined[4]))
        elif re.fullmatch(r"[\d&]?>>?|<", word):
            next(words, "")
        elif not re.match(r"-|[\d&]?[<>]", word):
            command.operands.append(word)
    return command


def _words(line: str) -> Iterator[str]:
    """Split a line as a shell does, except that an unquoted `numpy>=1.16` stays one word."""
    line = re.sub(r"(?:^|\s)#.*", "", line.replace("\\\n", " "))
    # Separators are set apart, and the spaces in `numpy == 1.16` are closed, outside of quotes.
    line = re.sub(
        r"""("[^"]*"|'[^']*')|(&&|\|\|?|;|\n)| ?([=<>~!]=) ?""",
        lambda found: found[1] or found[3] or f" {found[2].strip() or ';'} ",
        line,
    )
    with suppress(ValueError):  # A line with an unclosed quote installs nothing.
        yield from shlex.split(line)

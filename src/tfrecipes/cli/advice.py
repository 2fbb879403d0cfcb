"""Advice is written as `tfrecipes TASK`, and shown with the program that the user typed."""

from __future__ import annotations

import re
from typing import Any

from tfrecipes.cli.command import COMMANDS, Verbatim, program_name
from tfrecipes.engine.catalogue import catalogue

#: Advice stands in backticks, or it starts a line, or it follows a colon or `&&`.
_COMMAND = re.compile(
    r"(?P<before>`|^ *|: +|&& )tfrecipes (?=(?P<task>[a-z0-9-]+)[a-z.-]*(?:[\s`]|$))", re.MULTILINE
)
#: The JSON keys whose text is the tool's own. The others hold paths, names and quoted logs.
_ADVICE_KEYS = {
    "cause",
    "check",
    "commands",
    "error",
    "fix",
    "notes",
    "reason",
    "repair",
    "summary",
}


def as_typed(text: str) -> str:
    """Return the text with the program named, in each suggested command, as the user typed it."""

    def rename(match: re.Match[str]) -> str:
        is_task = match["task"] in COMMANDS or match["task"] in catalogue().folders
        if is_task or match["before"] == "`":
            return f"{match['before']}{program_name()} "
        return match[0]  # The tool's name, in a sentence.

    if isinstance(text, Verbatim):
        return text
    return _COMMAND.sub(rename, text)


def json_as_typed(value: Any, key: str = "") -> Any:
    """Apply `as_typed` to the advice in plain JSON data."""
    if isinstance(value, dict):
        return {name: json_as_typed(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [json_as_typed(item, key) for item in value]
    if isinstance(value, str) and key in _ADVICE_KEYS:
        return as_typed(value)
    return value

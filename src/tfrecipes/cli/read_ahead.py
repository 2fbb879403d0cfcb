"""Preprocessing of the command line, because Invoke has no optional positional arguments."""

from __future__ import annotations

import difflib
import os
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from invoke.parser.context import ParserContext
from invoke.parser.parser import Parser
from invoke.tasks import Task

from tfrecipes.cli.commands import COMMANDS
from tfrecipes.cli.flag_task import FlagTask
from tfrecipes.cli.flags import Flag, flags_of
from tfrecipes.engine.catalogue import BrokenRecipe, catalogue
from tfrecipes.model import BadInput, RecipesError

#: Invoke's own flags that make sense after the name of one of our tasks.
_CORE_FLAGS = ("--dry", "--echo", "--no-dedupe", "--write-pyc", "--list", "-l")


def pack_command(words: Sequence[str]) -> list[str]:
    """Turn the words that `exec` is to run into its flag `--command`, where no parser reads them.

    They begin after `--`, or at the first word that is not one of its own flags.
    """
    start = _after_exec(words)
    if start is None:
        return list(words)
    while start < len(words) and words[start].startswith("-") and words[start] != "--":
        start += 2 if _takes_a_value(words[start]) else 1
    own = list(words[:start])
    command = list(words[start:])
    if command[:1] == ["--"]:
        del command[0]
    if not command:
        return own
    return [*own, "--command", shlex.join(command)]


def _after_exec(words: Sequence[str]) -> int | None:
    """Return the position after the task `exec`, or None if the command line has no such task."""
    before = ""
    for place, word in enumerate(words):
        is_a_value = before.startswith("-") and before not in _CORE_FLAGS
        if word == "exec" and not is_a_value:
            return place + 1
        before = word
    return None


def _takes_a_value(word: str) -> bool:
    flags = flags_of(COMMANDS["exec"].options)
    return any(flag.spelling == word and flag.kind is not bool for flag in flags)


def spell_out(
    words: Sequence[str], tasks: Mapping[str, Task[Any]], core: ParserContext
) -> list[str]:
    """Return the command line with each bare argument turned into the flag that it stands for.

    Raises `BadInput`, with the choices, for an unknown task or flag.
    """
    rest = list(words)
    spelled = []
    while rest:
        name = rest.pop(0)
        task = tasks.get(name)
        if task is None:
            raise unknown_task(name, tasks)
        if isinstance(task, FlagTask):
            spelled += [name, *_take_arguments(rest, name, task, tasks)]
        else:
            spelled += [name, *_take_plain_arguments(rest, name, task, core)]
    return spelled


def _take_plain_arguments(
    rest: list[str], name: str, task: Task[Any], core: ParserContext
) -> list[str]:
    """Remove the arguments of a task in tasks.py from `rest`. Invoke says where they end."""
    context = ParserContext(name, args=task.get_arguments())
    parser = Parser([context], core, ignore_unknown=True)
    unparsed = parser.parse_argv([name, *rest]).unparsed
    if unparsed and unparsed[0].startswith("-"):
        raise _unknown("flag", unparsed[0], context.flag_names())
    taken = rest[: len(rest) - len(unparsed)]
    del rest[: len(taken)]
    return taken


def _take_arguments(
    rest: list[str], name: str, task: FlagTask, task_names: Collection[str]
) -> list[str]:
    """Remove this task's arguments from the start of `rest`, and return them as flags."""
    flags = {flag.spelling: flag for flag in task.flags}
    for flag in task.flags:
        if flag.default is True:
            flags[flag.spelling.replace("--", "--no-", 1)] = flag
    spelled: list[str] = []
    seen: set[Flag] = set()
    while rest:
        word = rest[0]
        spelling = word.partition("=")[0]
        if word in ("--help", "-h"):
            rest.clear()
            return [word]
        if word in _CORE_FLAGS:
            spelled.append(rest.pop(0))
            continue
        if spelling in flags:
            flag = flags[spelling]
            spelled.append(rest.pop(0))
            if flag.kind is not bool and "=" not in word:
                if not rest or rest[0].startswith("--"):
                    raise BadInput(f"{word} needs a value.", flag.help)
                spelled.append(rest.pop(0))
        elif word.startswith("-") and word != "-":
            raise _unknown_flag(spelling, name, flags)
        elif filled := _flag_for(word, task, seen, task_names):
            flag = filled
            spelled += [flag.spelling, rest.pop(0)]
        else:
            break
        if flag in seen and flag.kind not in (bool, tuple):
            raise BadInput(f"{name} was given two values for {flag.spelling}.", "Give only one.")
        seen.add(flag)
    return spelled


def _flag_for(
    word: str, task: FlagTask, seen: Collection[Flag], task_names: Collection[str]
) -> Flag | None:
    """Return the flag that a bare word fills, or None if the word should be the next task."""
    for flag in task.flags:
        if flag.positional and flag not in seen:
            return flag
    recipe = word.partition(".")[0]
    if word in task_names or (recipe in catalogue().folders and not word.endswith(".py")):
        return None
    for name, pattern in task.shorthands.items():
        if re.fullmatch(pattern, word):
            flag = next(flag for flag in task.flags if flag.name == name)
            # A word that is no folder, and is like a task's name, is that name misspelt.
            is_missing = name == "project" and not os.path.exists(os.path.expanduser(word))
            if is_missing and difflib.get_close_matches(word, task_names, cutoff=0.75):
                return None
            return flag if flag.kind is tuple or flag not in seen else None
    return None


def unknown_task(word: str, names: Collection[str]) -> RecipesError:
    """Return the error for a word that appears where a task's name is expected."""
    recipe = word.partition(".")[0]
    if recipe in catalogue().faults:
        return BrokenRecipe.of([catalogue().faults[recipe]])
    if word.startswith("-"):
        return BadInput(f"{word} must follow a task's name.", "`tfrecipes help` lists the tasks.")
    steps = [name for name in names if name.startswith(f"{recipe}.")]
    return _unknown("task", word, steps or [name for name in names if "." not in name])


def _unknown_flag(spelling: str, name: str, flags: Collection[str]) -> BadInput:
    if spelling != "--plan":
        return _unknown("flag", spelling, flags)
    fix = "Drop --plan."
    for switch in ("--apply", "--fix"):
        if switch in flags:
            fix += f" Unless you pass {switch}, {name} leaves the environment as it is."
    return BadInput(f"{name} has no plan to show: only setup, clean and the recipes do.", fix)


def _unknown(what: str, word: str, choices: Collection[str]) -> BadInput:
    close = difflib.get_close_matches(word, choices, n=1)
    guess = f"Did you mean {close[0]}? " if close else ""
    listing = f"Choose from: {', '.join(choices)}." if choices else "Leave it out."
    return BadInput(f"There is no {what} {word}.", guess + listing)

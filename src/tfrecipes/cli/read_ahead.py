"""Reading the command line before Invoke does."""

from __future__ import annotations

import difflib
from collections.abc import Sequence

from invoke.collection import Collection
from invoke.program import Program

from tfrecipes.cli.flag_task import FlagTask
from tfrecipes.cli.flags import Flag
from tfrecipes.engine.catalogue import BrokenRecipe, Catalogue
from tfrecipes.model import BadInput

#: Invoke's own flags that make sense after a task's name.
_CORE_FLAGS = ("--dry", "--echo", "--no-dedupe", "--write-pyc")


def read_ahead(words: Sequence[str], namespace: Collection, recipes: Catalogue) -> None:
    """Find each task's positional argument, and refuse as bad input what Invoke could not parse."""
    names = [name for main, others in namespace.task_names.items() for name in (main, *others)]
    tasks = {name: namespace[name] for name in names}
    typed = {tasks.get(word.split("=")[-1]) for word in words}
    for each in tasks.values():
        # Typed tasks load here, where a failure gets a clear message.
        each.idle = bool(words) and not (each in typed and each.flags)
    if {"--complete", "--help", "-h", "--list", "-l"} & set(words):
        return
    while words and words[0].startswith("-") and words[0] != "--":
        words = words[2 if words[0] in _core_flags_with_values() else 1 :]
    task: FlagTask | None = None
    flags: dict[str, Flag] = {}
    rest = iter(words)
    for word in rest:
        spelling = word.partition("=")[0]
        if word == "--":
            return
        if spelling in flags:
            if (
                flags[spelling].kind is not bool
                and "=" not in word
                and next(rest, "--")[:2] == "--"
            ):
                raise BadInput(f"{word} needs a value.", flags[spelling].help)
        elif word in _CORE_FLAGS:
            continue
        elif word.startswith("-") and word != "-":
            raise _unknown("flag", spelling, list(flags))
        elif task and not task.takes_word and any(flag.positional for flag in task.flags):
            task.takes_word = True
        elif word in names:
            task = namespace[word]
            flags = {flag.spelling: flag for flag in task.flags}
            flags.update({f"--no-{s[2:]}": f for s, f in flags.items() if f.default is True})
        elif word.partition(".")[0] in recipes.faults:
            raise BrokenRecipe.of([recipes.faults[word.partition(".")[0]]])
        else:
            steps = [name for name in names if name.startswith(f"{word.partition('.')[0]}.")]
            raise _unknown("task", word, steps or [name for name in names if "." not in name])


def _core_flags_with_values() -> set[str]:
    arguments = (*Program().core_args(), *Program().task_args())
    names = (name for argument in arguments if argument.takes_value for name in argument.names)
    return {f"-{name}" if len(name) == 1 else f"--{name}" for name in names}


def _unknown(what: str, word: str, choices: Sequence[str]) -> BadInput:
    close = difflib.get_close_matches(word, choices, n=1)
    guess = f"Did you mean {close[0]}? " if close else ""
    return BadInput(f"There is no {what} {word}.", f"{guess}Choose from: {', '.join(choices)}.")

"""The kind of Invoke task that every command, recipe and step is."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from invoke.context import Context
from invoke.exceptions import Exit
from invoke.parser.argument import Argument
from invoke.tasks import Task

from tfrecipes.cli.command import Result
from tfrecipes.cli.flags import Flag, flags_of, given
from tfrecipes.cli.output import Display, conclude
from tfrecipes.model import BadInput
from tfrecipes.system.reporter import Reporter

_Work = Callable[[dict[str, Any], Reporter], Result]


def task_flags(options: Sequence[type]) -> list[Flag]:
    """The flags of a task with these options."""
    flags = [flag for each in (*options, Display) for flag in flags_of(each)]
    # A recipe's own `fresh` may be older than the shared flag, and keeps its meaning.
    for shared in [flag for flag in flags if flag.name == "fresh"][1:]:
        flags.remove(shared)
    if len({flag.name for flag in flags}) < len(flags):
        raise ValueError("one of its options has the name of a flag that all recipes share")
    return flags


class FlagTask(Task[Callable[..., None]]):
    """A task whose flags come from options dataclasses, not from a function's signature."""

    def __init__(
        self, name: str, help: str, options: Callable[[], Sequence[type]], work: _Work, line: str
    ) -> None:
        self._options = options
        #: Invoke has no optional positional argument, so one is declared only if it was typed.
        self.takes_word = False
        #: Invoke copies the flags of every task, which is slow, so a task not typed shows none.
        self.idle = False

        def body(context: Context, **values: Any) -> None:
            def guarded(reporter: Reporter) -> Result:
                if context.config.run.dry and "plan" not in values:
                    raise BadInput(f"{name} has no dry run.", "Drop --dry.")
                if context.config.run.dry:
                    values["plan"] = True
                return work(values, reporter)

            if status := conclude(guarded, Display(**given(Display, values)), line):
                raise Exit(code=status)

        body.__doc__ = inspect.cleandoc(help)
        super().__init__(body, name=name, positional=[])

    @cached_property
    def flags(self) -> list[Flag]:
        """Asking for them loads the task's code."""
        return task_flags(self._options())

    def __eq__(self, other: object) -> bool:
        """Invoke would take `a.source` and `b.source` for one task, and run only the first."""
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def __deepcopy__(self, memo: object) -> FlagTask:
        return self

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        flags = () if self.idle else self.flags
        return [flag.argument(positional=flag.positional and self.takes_word) for flag in flags]

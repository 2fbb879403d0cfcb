"""The Invoke task class behind every command, recipe and step."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from invoke.context import Context
from invoke.exceptions import Exit
from invoke.parser.argument import Argument
from invoke.tasks import Task

from tfrecipes.cli.command import Result
from tfrecipes.cli.flags import Flag, flags_of, given
from tfrecipes.cli.output import Display, conclude
from tfrecipes.model import BadInput
from tfrecipes.system.work_context import Reporter


class FlagTask(Task[Callable[..., None]]):
    """A task whose flags come from options dataclasses, not from a function's signature.

    `shorthands` maps each flag that a bare word can fill to the pattern of such words.
    """

    def __init__(
        self,
        name: str,
        help: str,
        options: Sequence[type],
        work: Callable[[dict[str, Any], Reporter], Result],
        shorthands: Mapping[str, str],
    ) -> None:
        self.flags = _flags(options)
        self.shorthands = shorthands
        names = [flag.name for flag in self.flags]

        def body(context: Context, **values: Any) -> None:
            def checked_work(reporter: Reporter) -> Result:
                if unknown := sorted(values.keys() - names):  # From `call` in tasks.py.
                    fix = f"Choose from: {', '.join(names)}."
                    raise BadInput(f"There is no option {unknown[0]}.", fix)
                if context.config.run.dry:
                    if "plan" not in names:
                        raise BadInput(f"{name} has no dry run.", "Drop --dry.")
                    values["plan"] = True
                return work(values, reporter)

            display = Display(**given(Display, values))
            if status := conclude(checked_work, display, context.config.get("command_line", "")):
                raise Exit(code=status)

        body.__doc__ = inspect.cleandoc(help)
        bare = [flag for flag in self.flags if flag.positional or flag.name in shorthands]
        if bare:
            spellings = " or ".join(flag.spelling for flag in bare)
            body.__doc__ += f"\n\nA word after the task's name is the value of {spellings}."
        super().__init__(body, name=name, positional=[])

    def __eq__(self, other: object) -> bool:
        """Compare by identity: Invoke would equate `a.source` with `b.source` and run only one."""
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def __deepcopy__(self, memo: object) -> FlagTask:
        return self

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        return [flag.argument() for flag in self.flags]


def _flags(options: Sequence[type]) -> list[Flag]:
    flags = [flag for each in (*options, Display) for flag in flags_of(each)]
    if len({flag.name for flag in flags}) < len(flags):
        raise ValueError("one of its options has the name of a flag that all recipes share")
    return flags

"""What a task that is not a recipe looks like."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from tfrecipes.system.reporter import Reporter

if TYPE_CHECKING:
    from rich.console import RenderableType

_Options = TypeVar("_Options")


@dataclass(frozen=True)
class Result:
    """What a task prints when it ends."""

    #: The object for `--json`, which gains `format` and `ok`.
    data: Mapping[str, Any]
    #: What people see instead. Strings are printed as they are: no markup, no wrapping.
    text: Sequence[RenderableType] = field(default_factory=tuple)
    #: False makes the exit status 1.
    ok: bool = True


@dataclass(frozen=True)
class Command:
    """A task. Its flags are the fields of `options`, with `--json` and `--debug`."""

    name: str
    help: str
    options: type
    run: Callable[[Any, Reporter], Result]
    #: It works in the caches or in an environment, so `clean` must wait for it.
    uses_home: bool = False


def command(
    name: str, options: type[_Options], *, uses_home: bool = False
) -> Callable[[Callable[[_Options, Reporter], Result]], Command]:
    """Make a task of a function, whose docstring is its help.

    Its module is imported for `--help` too, so the function imports its job itself.
    """
    return lambda run: Command(name, run.__doc__ or "", options, run, uses_home)


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Lines of aligned columns."""
    lines = [headings, *rows]
    widths = [max(len(line[column]) for line in lines) for column in range(len(headings))]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]


def program_name() -> str:
    """What the user typed to start us: `tfrecipes`, `invoke` or `./run`."""
    name = os.path.basename(sys.argv[0])
    return os.environ.get("TFRECIPES_PROGRAM") or (
        name if name in ("invoke", "inv") else "tfrecipes"
    )

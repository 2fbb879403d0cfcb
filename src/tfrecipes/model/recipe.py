"""A recipe: a pure function from a machine and typed options to a plan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tfrecipes.model.locks import Evidence, Lock
from tfrecipes.model.machine import Machine
from tfrecipes.model.plan import Plan

_Value = TypeVar("_Value")


def option(
    default: _Value, help: str, *, choices: Sequence[str] = (), positional: bool = False
) -> _Value:
    """Declare a field of a frozen options dataclass, which becomes a flag.

    Its type is `str`, `bool`, `int`, `float`, `Path` (made absolute), `Requirements` (read from
    the file), `Optional` of one of those, or `tuple[str, ...]` for a flag that can be repeated.
    A `bool` that is true by default gets `--no-NAME`.
    """
    metadata = {"help": help, "choices": tuple(choices), "positional": positional}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class NoOptions:
    """The options of a recipe that needs only the flags that all recipes share."""


@dataclass(frozen=True)
class Recipe:
    """The value named `RECIPE` in `recipes/<name>/recipe.py`. The folder gives its name."""

    summary: str
    #: Takes the machine and an instance of `options`, and does no I/O. It raises `BadInput` for
    #: wrong options, and `Unsupported` (or holds a false `Require`) for a machine that is unfit.
    plan: Callable[[Machine, Any], Plan]
    options: type = NoOptions
    evidence: Evidence = Evidence.PLANNED
    #: The locks that ship with it.
    locks: tuple[Lock, ...] = ()
    #: A built-in profile that it fits. The plan for that machine names the recipe's step tasks.
    example: str = "linux-cpu"
    #: The Pythons of its Nox session.
    pythons: tuple[str, ...] = ()
    #: `setup` runs the fitting recipe of lowest rank. It never runs one without a rank.
    rank: int | Callable[[Machine], int | None] | None = None
    #: If no recipe fits the machine, `setup` gives this one's reasons.
    is_fallback: bool = False

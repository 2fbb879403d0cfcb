"""The two dispatch tables that map a type of action to its implementation."""

from __future__ import annotations

from functools import singledispatch

from tfrecipes.engine.execution import Execution
from tfrecipes.model import Action, Problem, StepFailed
from tfrecipes.model.actions import Check


@singledispatch
def perform(action: Action, run: Execution) -> None:
    """Do one action, unless its result is already there and still valid."""
    raise StepFailed(f"{type(action).__name__} is not a kind of action that the executor knows.")


@singledispatch
def examine(check: Check, run: Execution) -> list[Problem]:
    """Run one check, and return the problems that it finds."""
    raise StepFailed(f"{type(check).__name__} is not a kind of check that the executor knows.")


def is_known(action: Action) -> bool:
    """Return whether the executor can perform an action of this type."""
    table = examine if isinstance(action, Check) else perform
    return table.dispatch(type(action)) is not table.dispatch(object)

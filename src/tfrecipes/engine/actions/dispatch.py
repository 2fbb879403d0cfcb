"""The two tables that lead from a kind of action to the function that does it."""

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
    """What stands in the way, if anything."""
    raise StepFailed(f"{type(check).__name__} is not a kind of check that the executor knows.")


def is_known(action: Action) -> bool:
    """Whether the executor can do an action of this kind."""
    table = examine if isinstance(action, Check) else perform
    return table.dispatch(type(action)) is not table.dispatch(object)

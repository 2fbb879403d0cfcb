"""Which recipe `setup` runs."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfrecipes.cli.loader import BrokenRecipe, catalogue
from tfrecipes.cli.recipes import with_python_of_env
from tfrecipes.model import Machine, Plan, Problem, Smoke, Unsupported


def needs_gpu(plan: Plan) -> bool:
    return any(isinstance(action, Smoke) and action.device == "gpu" for action in plan.actions())


def choose_recipe(
    machine: Machine, options: Mapping[str, Any], *, env: str = "", gpu: bool = True
) -> str:
    """The recipe of lowest rank that takes these options and fits this machine."""
    recipes = catalogue()
    refusals: dict[str, list[Problem]] = {}
    for name in recipes.ranked(machine):
        takes = {item.name for item in dataclasses.fields(recipes.recipe(name).options)}
        if not options.keys() <= takes:
            continue
        try:
            plan = recipes.plan(name, machine, with_python_of_env(name, options, env))
        except (Unsupported, BrokenRecipe) as error:
            refusals[name] = list(error.problems)
            continue
        refusals[name] = plan.refusals()
        if not refusals[name] and (gpu or not needs_gpu(plan)):
            return name
    # Those that suit the machine itself say what is wrong with the options. If there are none,
    # the plainest recipe says what is wrong with the machine.
    suited = [name for name in refusals if refusals[name] and not recipes.refusals(name, machine)]
    problems = [problem for name in suited or ["install-cpu"] for problem in refusals.get(name, ())]
    fallback = Problem("No recipe fits this machine with these flags.", "`doctor` says what fits.")
    raise Unsupported.of(list(dict.fromkeys(problems)) or [fallback])

"""Which recipe `setup` runs, and what it does when the GPU fails its test."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tfrecipes.engine.catalogue import BrokenRecipe, catalogue
from tfrecipes.engine.preview import Preview
from tfrecipes.engine.running import (
    NOTHING_MORE,
    Additions,
    Finished,
    RunFlags,
    run_recipe,
    with_python_of_env,
)
from tfrecipes.model import Machine, Plan, Problem, RecipesError, Smoke, StepFailed, Unsupported
from tfrecipes.system.work_context import Reporter


def needs_gpu(plan: Plan) -> bool:
    return any(isinstance(action, Smoke) and action.device == "gpu" for action in plan.actions())


def choose_recipe(
    machine: Machine, options: Mapping[str, Any], *, env: str = "", gpu: bool = True
) -> str:
    """Return the recipe of lowest rank that takes these options and fits this machine."""
    recipes = catalogue()
    refusals: dict[str, list[Problem]] = {}
    for name in recipes.ranked(machine):
        if not options.keys() <= catalogue().option_names(name):
            continue
        try:
            plan = recipes.plan(name, machine, with_python_of_env(name, options, env))
        except (Unsupported, BrokenRecipe) as error:
            refusals[name] = list(error.problems)
            continue
        refusals[name] = plan.refusals()
        if not refusals[name] and (gpu or not needs_gpu(plan)):
            return name
    # Recipes that suit the machine itself say what is wrong with the options. If there are none,
    # the fallback recipe says what is wrong with the machine.
    suited = [name for name in refusals if refusals[name] and not recipes.refusals(name, machine)]
    plainest = [name for name in refusals if recipes.recipe(name).is_fallback]
    problems = [problem for name in suited or plainest for problem in refusals[name]]
    fallback = Problem("No recipe fits this machine with these flags.", "`doctor` says what fits.")
    raise Unsupported.of(list(dict.fromkeys(problems)) or [fallback])


def run_or_use_cpu(
    name: str,
    options: Mapping[str, Any],
    flags: RunFlags,
    reporter: Reporter,
    machine: Machine,
    *,
    bundle_lock: Path | None = None,
    more: Additions = NOTHING_MORE,
) -> Preview | Finished:
    """Run a recipe, and fall back to the CPU if the GPU fails its smoke test.

    A GPU that computes wrong values is worse than none, and the user came for a TensorFlow. A
    recipe with a `gpu` option runs again without it, and so keeps what it has downloaded.
    """
    run = partial(
        run_recipe, flags=flags, reporter=reporter, machine=machine, bundle_lock=bundle_lock
    )
    try:
        return run(name, options, more=more)
    except StepFailed as error:
        if error.step != "smoke" or not needs_gpu(catalogue().plan(name, machine, options)):
            raise
        note = f"{name} failed its smoke test on the GPU (log: {error.log}): {error}"
        if "gpu" in catalogue().option_names(name):
            options = {**options, "gpu": False}
        elif bundle_lock:
            raise
        else:
            try:
                name = choose_recipe(machine, options, env=flags.env, gpu=False)
            except RecipesError:
                raise error from None
    reporter.note(f"{note}\nGoing on with {name}, for the CPU.")
    return run(name, options, more=replace(more, notes=(*more.notes, note)))

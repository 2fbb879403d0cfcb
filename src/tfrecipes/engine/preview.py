"""`--plan`: the steps and their exact commands."""

from __future__ import annotations

from dataclasses import dataclass

from tfrecipes.engine.request import Choice
from tfrecipes.envs import environments
from tfrecipes.machines.pythons import find_pythons
from tfrecipes.model import CACHE, ENV, PYTHON, WORK, Install, Lock, Plan, Ref, Values
from tfrecipes.system.home import constraint_file, home
from tfrecipes.system.work_folders import work_root


@dataclass(frozen=True)
class ShownStep:
    name: str
    summary: str
    commands: list[str]


@dataclass(frozen=True)
class Preview:
    recipe: str
    env: str
    steps: tuple[ShownStep, ...]
    notes: tuple[str, ...]


def preview(choice: Choice) -> Preview:
    """Describe a plan, with real paths where they are known. For another machine, few are."""
    plan = choice.plan
    env = choice.flags.env
    if plan.makes_environment:
        env = environments.name_of(environments.location(env or plan.env or choice.recipe))
    values = Values(_known(choice.recipe, plan, env, here=not choice.flags.machine))
    steps = []
    for step in choice.selected.own_steps:
        commands = [line for action in step.actions for line in action.describe(values)]
        steps.append(ShownStep(step.name, step.summary, commands))
    return Preview(choice.recipe, env, tuple(steps), plan.notes)


def _known(recipe: str, plan: Plan, env: str, here: bool) -> dict[Ref, str]:
    known = {PYTHON: f"<{ENV.name}>/bin/python"}
    for action in plan.actions():
        if isinstance(action, Install) and isinstance(action.lock, Lock):
            file = constraint_file(action.lock.recipe, f"{action.lock.row}.txt")
            known[action.lock.file] = str(file or f"<{action.lock.row}, resolved on demand>")
    if here:
        known[CACHE] = str(home() / "cache")
        known[WORK] = str(work_root(create=False) / (plan.work or recipe))
        known.update({Ref(f"python{each.minor}"): each.path for each in reversed(find_pythons())})
        if env and not plan.makes_environment:
            prefix = environments.find(env)
            known.update({ENV: str(prefix.path), PYTHON: str(prefix.python)})
    return known

"""The Invoke namespace: a task for each command, each recipe and each step of a recipe."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

from invoke.collection import Collection

from tfrecipes.cli.command import Command, Result
from tfrecipes.cli.commands import COMMANDS, RELEASE, SHORTHANDS
from tfrecipes.cli.flag_task import FlagTask
from tfrecipes.cli.flags import given
from tfrecipes.cli.recipe_output import present
from tfrecipes.engine.catalogue import BrokenRecipe, catalogue
from tfrecipes.engine.choosing import choice_of
from tfrecipes.engine.pipeline import plan_or_run
from tfrecipes.engine.request import OnlyChoice, Request, RunFlags
from tfrecipes.machines.lookup import machine_for
from tfrecipes.model import Problem, RecipesError
from tfrecipes.model.selection import takes_release
from tfrecipes.system.home import home
from tfrecipes.system.storage import using_home
from tfrecipes.system.work_context import Reporter
from tfrecipes.tables.profiles import PROFILES


def build_namespace() -> Collection:
    """Return every task. A broken recipe is left out and recorded in the catalogue's faults."""
    namespace = Collection()
    for command in COMMANDS.values():
        namespace.add_task(_command_task(command))
    recipes = catalogue()
    for name, folder in recipes.folders.items():
        try:
            namespace.add_collection(_recipe_tasks(name))
        except BrokenRecipe as error:  # It names the file and the line already.
            recipes.faults[name] = error.problems[0]
        except (RecipesError, ValueError, TypeError, NameError) as error:
            cause = f"The recipe {name} is broken: {folder / 'recipe.py'}: {error}"
            recipes.faults[name] = Problem(cause, "Correct that file.")
    return namespace


def _command_task(command: Command) -> FlagTask:
    def work(values: dict[str, Any], reporter: Reporter) -> Result:
        options = command.options(**given(command.options, values))
        shares_home = command.uses_home and (home() / "locks").is_dir()
        with using_home(reporter.note) if shares_home else nullcontext():
            return command.run(options, reporter)

    shorthands = SHORTHANDS.get(command.name, {})
    return FlagTask(command.name, command.help, [command.options], work, shorthands)


def _recipe_tasks(name: str) -> Collection:
    """Return a recipe's tasks: the whole recipe as the default, and one task for each step.

    The steps are those of the plan for the recipe's example machine.
    """
    if name in COMMANDS:
        raise ValueError("a task of the tool's own has that name")
    recipe = catalogue().recipe(name)
    if recipe.example not in PROFILES:
        raise ValueError(f"its example must be one of {', '.join(PROFILES)}")
    shorthands = RELEASE if takes_release(recipe.options) else {}

    def task(step: str, help: str) -> FlagTask:
        def work(values: dict[str, Any], reporter: Reporter) -> Result:
            options = given(recipe.options, values)
            shared = {key: value for key, value in values.items() if key not in options}
            flags = RunFlags(**given(RunFlags, shared))
            request = Request.of(machine_for(flags.machine), options, flags, reporter)
            chooser = OnlyChoice(choice_of(name, request, step))
            return present(plan_or_run(chooser, flags, reporter))

        return FlagTask(step or "all", help, [recipe.options, RunFlags], work, shorthands)

    tasks = Collection(name)
    tasks.add_task(task("", recipe.summary), default=True)
    for step in catalogue().plan(name, PROFILES[recipe.example]).own_steps:
        tasks.add_task(task(step.name, step.summary))
    return tasks

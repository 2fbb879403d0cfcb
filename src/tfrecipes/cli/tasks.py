"""The Invoke namespace: a task for each command, each recipe and each step of a recipe."""

from __future__ import annotations

import importlib
import pkgutil
import shlex
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

from invoke.collection import Collection
from invoke.exceptions import Exit

from tfrecipes.cli import commands
from tfrecipes.cli.command import Command, Result, program_name
from tfrecipes.cli.flag_task import FlagTask, task_flags
from tfrecipes.cli.flags import given
from tfrecipes.cli.output import Display, conclude
from tfrecipes.cli.read_ahead import read_ahead
from tfrecipes.cli.recipe_output import present
from tfrecipes.cli.terminal import say
from tfrecipes.engine.catalogue import BrokenRecipe, Catalogue, catalogue
from tfrecipes.engine.running import RunFlags, run_recipe
from tfrecipes.knowledge.profiles import PROFILES
from tfrecipes.model import Problem, RecipesError
from tfrecipes.system.home import home
from tfrecipes.system.reporter import Reporter
from tfrecipes.system.storage import using_home

#: The words that show every recipe, and so must find those whose plan is broken.
_SHOWING = {"--complete", "--list", "-l", "list"}


def all_commands() -> Iterator[Command]:
    for found in pkgutil.iter_modules(commands.__path__):
        yield from _commands_in(f"{commands.__name__}.{found.name}").values()


def _commands_in(module: str) -> dict[str, Command]:
    values = vars(importlib.import_module(module)).values()
    return {value.name: value for value in values if isinstance(value, Command)}


def _outline_commands() -> list[list[str]]:
    return [[command.run.__module__, command.name, command.help] for command in all_commands()]


def _command_task(module: str, name: str, help: str, line: str) -> FlagTask:
    def work(values: dict[str, Any], reporter: Reporter) -> Result:
        command = _commands_in(module)[name]
        options = command.options(**given(command.options, values))
        shares = command.uses_home and (home() / "locks").is_dir()
        with using_home(reporter.note) if shares else nullcontext():
            return command.run(options, reporter)

    return FlagTask(name, help, lambda: [_commands_in(module)[name].options], work, line)


def _recipe_tasks(name: str, recipes: Catalogue, line: str, *, steps: bool) -> Collection:
    def options() -> list[type]:
        return [recipes.recipe(name).options, RunFlags]

    def task(step: str, help: str) -> FlagTask:
        def work(values: dict[str, Any], reporter: Reporter) -> Result:
            wishes = given(recipes.recipe(name).options, values)
            shared = {key: value for key, value in values.items() if key not in wishes}
            flags = RunFlags(**given(RunFlags, shared))
            return present(run_recipe(name, wishes, flags, reporter, step=step))

        return FlagTask(step or "all", help, options, work, line)

    def checked_summary() -> str:
        if recipes.recipe(name).example not in PROFILES:
            raise ValueError(f"its example must be one of {', '.join(PROFILES)}")
        task_flags(options())
        return recipes.recipe(name).summary

    def outline_steps() -> list[list[str]]:
        plan = recipes.plan(name, PROFILES[recipes.recipe(name).example])
        return [[step.name, step.summary] for step in plan.own_steps]

    tasks = Collection(name)
    tasks.add_task(task("", checked_summary()), default=True)
    for step, summary in outline_steps() if steps else ():
        tasks.add_task(task(step, summary))
    return tasks


def build_namespace(argv: Sequence[str]) -> Collection:
    """Every task. `argv` is the command line that Invoke is about to parse."""
    line = f"{program_name()} {shlex.join(argv[1:])}"
    namespace, recipes = Collection(), catalogue()
    for module, name, help in _outline_commands():
        namespace.add_task(_command_task(module, name, help, line))
    words = {word.split("=")[-1].partition(".")[0] for word in argv[1:]}
    # Only its plan tells a recipe's steps, so a line that runs other tasks does without them.
    shows_all = bool(words & _SHOWING) or not words & {*namespace.tasks, *recipes.folders}
    for name, folder in recipes.folders.items():
        try:
            if name in namespace.tasks:
                raise ValueError("a task of the tool's own has that name")
            steps = shows_all or name in words
            namespace.add_collection(_recipe_tasks(name, recipes, line, steps=steps))
        except BrokenRecipe as error:  # That names the line too.
            recipes.faults[name] = error.problems[0]
        except (RecipesError, ValueError, TypeError, NameError) as error:
            cause = f"The recipe {name} is broken: {folder / 'recipe.py'}: {error}"
            recipes.faults[name] = Problem(cause, "Mend that file.")
    try:
        read_ahead(argv[1:], namespace, recipes)
    except RecipesError as error:
        failure = error

        def fail(reporter: Reporter) -> Result:
            raise failure

        raise Exit(code=conclude(fail, Display(json="--json" in argv), line)) from None
    for problem in recipes.faults.values():
        say(f"warning: {problem.cause}")
    return namespace

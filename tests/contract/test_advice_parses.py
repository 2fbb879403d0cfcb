"""Whatever a recipe tells the user to type, the program accepts."""

import dataclasses
import re
import shlex

import pytest
from invoke.parser.context import ParserContext

from support.contract import free_variations, variations
from support.manual import tasks
from tfrecipes.cli.read_ahead import pack_command, spell_out
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.model import BadInput, Notice, Probe, Require, Unsupported, Values
from tfrecipes.tables.profiles import PROFILES

#: A whole command, in backticks or at the end of a line.
COMMAND = re.compile(r"`tfrecipes ([^`]+)`|(?:^ *|: +)tfrecipes (.+)$", re.MULTILINE)
#: A flag outside any command is one for the recipe that is running.
FLAG = re.compile(r"(?<![\w=-])--[a-z][a-z0-9-]*")
#: This shows the form of any of XLA's flags, and is none of ours.
PLACEHOLDER = "--name or --name=value"


def advice_of(recipe, machine, options):
    """Yield the advice in a plan and in each of its steps, or in the refusal to make one."""
    try:
        plan = catalogue().plan(recipe, machine, options)
    except (Unsupported, BadInput) as error:
        yield from (problem.fix for problem in error.problems)
        return
    yield from plan.notes
    # `steps` holds those that run only on request, and `own_steps` what is said in their place.
    for step in (*plan.steps, *plan.own_steps):
        for action in step.actions:
            if isinstance(action, (Require, Probe)):
                yield action.fix
            elif isinstance(action, Notice):
                yield Values({}).text(action.text)


def all_advice(name):
    recipe = catalogue().recipe(name)
    texts = set()
    for machine in PROFILES.values():
        texts.update(advice_of(name, machine, {}))
    choices = [*variations(recipe.options, recipe.pythons), *free_variations(recipe.options)]
    if "tf" in {field.name for field in dataclasses.fields(recipe.options)}:
        choices += [{"tf": release} for release in ("1.15", "2.5", "2.20")]
    for options in choices:
        texts.update(advice_of(name, PROFILES[recipe.example], options))
    return texts


def faults(recipe, text):
    """Return what the program would say against each command and flag in this advice."""
    lines = [shlex.split(quoted or bare) for quoted, bare in COMMAND.findall(text)]
    prose = re.sub(r"`[^`]*`", "", COMMAND.sub("", text)).replace(PLACEHOLDER, "")
    # With `=`, a flag that takes a value is not refused for lacking one.
    lines += [[recipe, f"{flag}=VALUE"] for flag in FLAG.findall(prose)]
    found = []
    for words in lines:
        try:
            spell_out(pack_command(words), tasks(), ParserContext())
        except BadInput as error:
            found.append(f"{error} In: {text}")
    return found


@pytest.mark.parametrize("recipe", catalogue().recipes)
def test_every_command_and_flag_in_a_recipes_advice_parses(recipe):
    found = []
    for text in sorted(all_advice(recipe)):
        found += faults(recipe, text)
    assert found == []


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("Name your own with --openblas DIR.", "no flag --openblas"),
        ("Run `tfrecipes build-m2`.", "no task build-m2"),
        ("Run `tfrecipes build-m1.scipy`.", "no task build-m1.scipy"),
        ("Try this: tfrecipes setup --quickly", "no flag --quickly"),
        ("Run `tfrecipes setup --tf`.", "--tf needs a value"),
    ],
)
def test_wrong_advice_is_caught(text, said):
    (fault,) = faults("install-cpu", text)
    assert said in fault


def test_the_advice_of_a_borrowed_step_is_read():
    assert any("--openblas DIR" in text for text in all_advice("build-m1"))

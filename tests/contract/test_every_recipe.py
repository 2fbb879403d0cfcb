"""One contract for every recipe that the loader finds, those in TFRECIPES_PATH too."""

import dataclasses
import os
from contextlib import suppress

import pytest

from support.contract import (
    contradictions,
    forbidden_imports,
    free_variations,
    outside_calls,
    plan_faults,
    stated_evidence,
    variations,
)
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.knowledge.pins import load_pins
from tfrecipes.model import BadInput, CondaEnvironment, Evidence, Install, Lock, Unsupported
from tfrecipes.tables.profiles import PROFILES

CATALOGUE = catalogue()
every_recipe = pytest.mark.parametrize("name", CATALOGUE.recipes)
every_profile = pytest.mark.parametrize("profile", PROFILES)


@pytest.fixture(autouse=True)
def _with_the_users_recipes(monkeypatch):
    """Other tests forget TFRECIPES_PATH, under which these recipes' locks may lie."""
    roots = {str(folder.parent.parent) for folder in CATALOGUE.folders.values()}
    monkeypatch.setenv("TFRECIPES_PATH", os.pathsep.join(roots))


def is_shipped(recipe, file):
    roots = {folder.parent.parent for folder in CATALOGUE.folders.values()}
    return any((root / "constraints" / recipe / file).is_file() for root in roots)


def check(name, machine, options):
    """Check a plan or its refusal against the contract, and return the refusal."""
    try:
        plan = CATALOGUE.plan(name, machine, options)
    except Unsupported as error:
        refusals = list(error.problems)
    except BadInput as error:
        assert options, f"its defaults are bad input: {error}"
        refusals = list(error.problems)
    else:
        refusals = plan.refusals()
        assert plan_faults(plan) == [], options
        assert contradictions(plan, machine) == [], options
        assert plan == CATALOGUE.plan(name, machine, options)
        for action in () if refusals else plan.actions():
            if isinstance(action, CondaEnvironment):
                assert is_shipped(action.lock.recipe, f"{action.lock.row}.conda.txt"), action
            elif isinstance(action, Install) and isinstance(lock := action.lock, Lock):
                assert lock.bounds or is_shipped(lock.recipe, f"{lock.row}.txt"), lock
                if lock.platform != "any":
                    assert lock.platform.startswith(machine.os), lock
                    assert lock.platform.endswith(machine.arch), lock
    for problem in refusals:
        assert problem.cause and problem.fix, problem
    return refusals


def test_every_recipe_loads():
    assert CATALOGUE.broken == {}
    assert {"install-cpu", "install-metal"} <= CATALOGUE.recipes.keys()


@every_recipe
@every_profile
def test_a_valid_plan_or_a_refusal_with_a_remedy(name, profile):
    recipe = CATALOGUE.recipes[name]
    for options in variations(recipe.options, recipe.pythons):
        check(name, PROFILES[profile], options)


@every_recipe
@pytest.mark.parametrize(
    "odd",
    [
        {"os": "windows", "os_version": "10", "glibc": ""},
        {"arch": "ppc64le", "process_arch": "ppc64le", "cpu": "ppc64le"},
        {"cpu": "from-the-future"},
        {"cpu_features": frozenset(), "glibc": "", "pythons": (), "gpus": ()},
        {"cores": 1, "memory_gb": 0, "disk_free_gb": 0},
    ],
    ids=["windows", "power", "new-cpu", "unreadable", "tiny"],
)
def test_an_odd_machine_gets_a_plan_or_a_refusal_too(name, odd):
    check(name, dataclasses.replace(PROFILES[CATALOGUE.recipes[name].example], **odd), {})


@every_recipe
def test_it_fits_its_example_on_each_python_of_its_session(name):
    recipe = CATALOGUE.recipes[name]
    for options in variations(recipe.options, recipe.pythons):
        if options.keys() <= {"python"}:
            assert check(name, PROFILES[recipe.example], options) == [], options


@every_recipe
def test_it_makes_no_environment_under_rosetta(name):
    with suppress(Unsupported):
        plan = CATALOGUE.plan(name, PROFILES["m1-rosetta"])
        assert plan.refusals() or not plan.makes_environment


def calls_while_planning(recipe, profile, values):
    """The options are made first, since reading a flag may make its path absolute."""
    options = recipe.options(**values)

    def plan():
        with suppress(Unsupported, BadInput):
            recipe.plan(PROFILES[profile], options)

    return outside_calls(plan)


@every_recipe
@every_profile
def test_planning_does_no_io_for_any_machine(name, profile):
    assert calls_while_planning(CATALOGUE.recipes[name], profile, {}) == []


@every_recipe
def test_planning_does_no_io_with_any_option(name):
    recipe = CATALOGUE.recipes[name]
    for values in (*variations(recipe.options, recipe.pythons), *free_variations(recipe.options)):
        assert calls_while_planning(recipe, recipe.example, values) == [], values


@every_recipe
def test_it_imports_only_the_recipe_api(name):
    assert forbidden_imports(CATALOGUE.folders[name] / "recipe.py") == []


@every_recipe
def test_its_folder_is_complete(name):
    folder, recipe = CATALOGUE.folders[name], CATALOGUE.recipes[name]
    assert recipe.summary
    if (folder / "pins.toml").exists():
        assert load_pins(str(folder / "recipe.py")).get("format") == 1
    readme = (folder / "README.md").read_text(encoding="utf-8")
    assert name in readme
    assert stated_evidence(readme) == recipe.evidence.value, "Write `Evidence: **LEVEL**`."
    for field in dataclasses.fields(recipe.options):
        assert field.metadata.get("help"), f"--{field.name} has no help"


@every_recipe
def test_its_locks_are_shipped(name):
    recipe = CATALOGUE.recipes[name]
    assert len({lock.row for lock in recipe.locks}) == len(recipe.locks)
    for lock in recipe.locks:
        assert is_shipped(lock.recipe, f"{lock.row}.in"), lock.row
        assert is_shipped(lock.recipe, f"{lock.row}.txt"), lock.row
    if recipe.evidence is Evidence.RESOLVED:
        assert Evidence.PLANNED not in {lock.evidence for lock in recipe.locks}

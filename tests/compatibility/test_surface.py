"""A program written against a release keeps working."""

import pytest

from compatibility import surface
from tfrecipes.engine import scaffold

RELEASED = surface.RECORD.read_text().splitlines()


def broken_promises(kinds, today):
    promised = {line for line in RELEASED if line.split()[0] in kinds.split()}
    assert promised
    return sorted(promised - set(today))


@pytest.mark.parametrize("kinds", surface.PARTS)
def test_all_that_was_released_is_still_there(kinds):
    assert broken_promises(kinds, surface.PARTS[kinds]()) == []


@pytest.mark.registry
@pytest.mark.tensorflow
def test_the_tasks_that_run_tensorflow_keep_their_json_keys(tensorflow_env):
    assert broken_promises("ran", surface.json_keys_of_runs(tensorflow_env("2.4.1", "3.7"))) == []


def test_no_session_name_is_free_for_a_new_recipe(cli):
    names = {line.split()[1].partition("(")[0].partition("-3.")[0] for line in surface.sessions()}
    recipes = {
        recipe["name"] for recipe in cli("list", "--machine", "m1", "--json").json["recipes"]
    }
    assert names - recipes == set(scaffold.TAKEN.split()) - {"nox"}

"""Choosing the versions of a project's packages, with the real uv on an index of tiny wheels."""

from contextlib import nullcontext
from dataclasses import replace

import pytest

from support import offline
from support.engine import make_wheel
from tfrecipes.model import BadInput
from tfrecipes.projects import checking, choice
from tfrecipes.projects.reading import read_project
from tfrecipes.projects.versions import Search, foreseen
from tfrecipes.resolve.index import Index
from tfrecipes.resolve.resolver import Resolver
from tfrecipes.system.work_context import QUIET
from tfrecipes.tables import releases
from tfrecipes.tables.profiles import PROFILES

LINUX = PROFILES["linux-cpu"]
WHEEL = next(x for x in releases.cpu_wheels("linux", "x86_64") if x.version == "2.20.0")


@pytest.fixture
def publish(index, monkeypatch):
    offline.set_variables(monkeypatch, index.variables)

    def add(name, version, day="", requires=(), tag="py3-none-any"):
        wheel = make_wheel(index.folder, name, version, requires)
        wheel = wheel.rename(wheel.with_name(f"{name}-{version}-{tag}.whl"))
        index.days[wheel.name] = day

    add("tensorflow_cpu", "2.20.0", "2025-08-13", ["base>=2"])
    add("setuptools", "80.0", "2025-04-27")
    add("keras", "3.10.0", "2025-05-19")
    add("base", "1", "2021-01-01")
    add("base", "2", "2025-01-01")
    return add


@pytest.fixture
def search(tmp_path, publish):
    def start(requirements, day="2026-01-01", python="3.9", **files):
        folder = tmp_path / "project"
        folder.mkdir(exist_ok=True)
        (folder / "requirements.txt").write_text(requirements.replace(" ", "\n"))
        for name, text in files.items():
            (folder / f"{name}.py").write_text(text)
        project, index = replace(read_project(folder), dated=checking.parse_date(day)), Index()
        first = choice.ranked(project, LINUX, index, tf="2.20.0", python=python)[0]
        return Search(project, first, WHEEL, index, Resolver(first.python, first.target))

    return start


def changes(repaired):
    return {change.package: change for change in repaired.changes}


def test_unpinned_packages_and_their_dependencies_are_of_the_projects_day(publish, search):
    for version, day in (("1", "2025-01-01"), ("2", "2025-12-01"), ("3", "2026-02-01")):
        publish("top", version, day, ["below"])
        publish("below", version, day)
    publish("late", "1", "2026-03-01")
    publish("late", "2", "2026-09-01")
    repair = search("top late")
    assert not repair.run().changes
    wanted = {"top": "2", "below": "2", "late": "1", "base": "2", "setuptools": "80.0"}
    assert wanted.items() <= repair.versions.items()


def test_a_wheel_that_was_added_to_an_old_version_later_counts(publish, search):
    publish("fast", "1", "2021-01-01", tag="cp37-cp37m-manylinux1_x86_64")
    publish("fast", "1", "2026-09-01", tag="cp39-cp39-manylinux1_x86_64")
    publish("fast", "2", "2026-06-01")
    repair = search("fast")
    repair.run()
    assert repair.versions["fast"] == "1"


def test_a_version_that_is_too_old_gives_way_to_a_near_one_and_not_the_newest(publish, search):
    publish("top", "1", "2021-01-01", ["below>=2"])
    for version, day in (("1", "2021-01-01"), ("2", "2026-03-01"), ("3", "2026-11-01")):
        publish("below", version, day)
    repair = search("top")
    repair.run()
    assert repair.versions["below"] == "2"


def test_an_index_without_dates_gives_the_newest(publish, search):
    publish("top", "1")
    publish("top", "2")
    repair = search("top")
    repair.run()
    assert repair.versions["top"] == "2"


@pytest.mark.parametrize("order", ["left==1 right==1 top==2", "top==2 left==1 right==1"])
def test_the_fewest_pins_move_and_each_says_why(publish, search, order):
    publish("top", "1", "2021-01-01", ["left", "right"])
    publish("top", "2", "2021-06-01", ["left>=2", "right>=2"])
    for name in ("left", "right"):
        publish(name, "1", "2021-01-01")
        publish(name, "2", "2021-06-01")
    repair = search(f"{order} base==1 gone==1.0")
    found = changes(repair.run())
    assert {name: change.kind for name, change in found.items()} == {
        "top": "moved",
        "base": "moved",
        "gone": "left-out",
    }
    assert "to 2: " in found["base"].text and "base>=2" in found["base"].text
    assert "to 1: " in found["top"].text and "left==1" in found["top"].text
    assert (repair.versions["left"], repair.versions["right"]) == ("1", "1")


def test_the_python_is_one_that_the_pins_have_wheels_for(publish, search, tmp_path):
    publish("fast", "1", "2021-01-01", tag="cp310-cp310-manylinux1_x86_64")
    publish("fast", "2", "2022-01-01", tag="cp312-cp312-manylinux1_x86_64")
    kept = search("fast==1", "2025-09-01", python="")
    assert kept.candidate.python == "3.10" and not kept.run().changes
    forced = search("fast==1", "2025-09-01", python="3.12")
    planned = foreseen(read_project(tmp_path / "project"), forced.candidate, WHEEL, Index())
    assert "no wheel for Python 3.12" in planned.changes[0].text
    assert "to 2: It has no wheel for Python 3.12" in changes(forced.run())["fast"].text


def test_a_pin_that_needs_another_tensorflow_names_it(publish, search):
    publish("tensorflow", "2.19.1", "2025-08-01")
    publish("tensorflow", "2.20.0", "2025-08-13")
    publish("plugin", "1", "2021-01-01", ["tensorflow<2.20"])
    publish("plugin", "2", "2025-09-01", ["tensorflow"])
    repair = search("plugin==1")
    repair.run()
    assert repair.release_that_a_pin_needs().text == "tensorflow==2.19.1"


@pytest.mark.parametrize(("line", "keras"), [("keras", "3.15.1"), ("keras==3.16.0", "3.16.0")])
def test_a_project_gets_a_keras_that_shuffles_unless_it_pins_another(publish, search, line, keras):
    publish("keras", "3.15.1", "2026-07-29")
    publish("keras", "3.16.0", "2026-12-03")
    repair = search(line, day="2026-12-20")
    repair.run()
    assert repair.versions["keras"] == keras


def test_no_package_is_older_than_the_release_allows(publish, search):
    publish("top", "1", "2018-01-01")
    publish("top", "2", "2025-07-01")
    publish("top", "3", "2026-07-01")
    found = search("top", day="2018-06-01")
    assert found.run().by_name["top"] == "2"


TRAIN = "import tensorflow as tf\ntf.keras.Model().fit()\n"


def test_side_code_gets_only_small_wheels_that_disturb_nothing(publish, search):
    publish("tqdm", "1", "2025-01-01")
    publish("seaborn", "1", "2025-01-01", ["base<2"])
    publish("shap", "1", "2025-01-01", ["torch"])
    publish("torch", "1", "2025-01-01")
    publish("jax", "1", "2025-01-01")
    found = search("", train=TRAIN, plot="import tqdm, seaborn, shap, jax").run()
    assert "tqdm" in found.by_name
    assert found.by_name.keys().isdisjoint({"seaborn", "shap", "torch", "jax"})
    reasons = {name: change.text for name, change in changes(found).items()}
    assert "does not fit" in reasons["seaborn"]
    assert "brings torch" in reasons["shap"]
    assert "another framework" in reasons["jax"]


def test_main_code_gets_even_another_framework(publish, search):
    publish("torch", "1", "2025-01-01")
    assert "torch" in search("", train=f"import torch\n{TRAIN}").run().by_name


def test_code_that_asks_for_keras_2_gets_tf_keras(publish, search):
    publish("tf_keras", "2.20.0", "2025-08-20")
    found = search("", train=f"import os\nos.environ['TF_USE_LEGACY_KERAS'] = '1'\n{TRAIN}").run()
    assert "train.py sets TF_USE_LEGACY_KERAS" in changes(found)["tf-keras"].text


@pytest.mark.parametrize(("needs", "is_refused"), [("tensorflow", False), ("base", True)])
def test_a_dependency_on_tensorflow_makes_a_tensorflow_project(
    publish, tmp_path, needs, is_refused
):
    publish("tensorflow", "2.20.0", "2025-08-13")
    publish("faces", "1", "2025-01-01", [needs])
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "requirements.txt").write_text("faces")
    project = read_project(tmp_path / "project")
    with pytest.raises(BadInput) if is_refused else nullcontext():
        checking.require_tensorflow(project, choice.target_on(LINUX, "3.9"), QUIET)

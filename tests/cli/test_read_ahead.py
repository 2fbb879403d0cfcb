"""A task's bare argument, and the command lines that it must not change."""

import pytest
from invoke.parser import ParserContext

from tfrecipes.cli.read_ahead import spell_out
from tfrecipes.cli.tasks import build_namespace
from tfrecipes.model import BadInput


@pytest.fixture(scope="module")
def spelled():
    namespace = build_namespace()
    names = (name for main, others in namespace.task_names.items() for name in (main, *others))
    tasks = {name: namespace[name] for name in names}
    return lambda line: " ".join(spell_out(line.split(" "), tasks, ParserContext()))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("setup 2.4", "setup --tf 2.4"),
        ("setup --python 3.7 2.4 smoke", "setup --python 3.7 --tf 2.4 smoke"),
        ("install-cpu 2.4.1 --plan", "install-cpu --tf 2.4.1 --plan"),
        ("install-metal.env 2.15", "install-metal.env --tf 2.15"),
        ("doctor .venv --fix", "doctor --env .venv --fix"),
        ("clean old setup 2.4", "clean --env old setup --tf 2.4"),
        ("smoke tf2.4-py3.7", "smoke --env tf2.4-py3.7"),
        ("bench old new", "bench --env old --env new"),
        ("tune train.py old", "tune --script train.py --env old"),
        ("tune setup.py", "tune --script setup.py"),
        ("bench net.py:build", "bench --model net.py:build"),
        ("lock install-cpu envs", "lock --recipe install-cpu envs"),
        ("diagnose -", "diagnose --file -"),
    ],
)
def test_a_bare_word_fills_the_obvious_flag(spelled, typed, meant):
    assert spelled(typed) == meant


@pytest.mark.parametrize(
    "line",
    [
        "clean setup",
        "doctor setup smoke bench tune envs",
        "clean install-cpu.env install-cpu",
        "clean --env setup",
        "setup --tf=2.4 --no-gpu --dry",
        "bench --args=--epochs",
        "bench --env a --env b",
    ],
)
def test_chained_tasks_and_flags_keep_their_meaning(spelled, line):
    assert spelled(line) == line


@pytest.mark.parametrize("line", ["clean ", "clean install-cpu.nope", "clean --env a b"])
def test_a_word_that_names_no_one_environment_never_starts_a_clean(spelled, line):
    with pytest.raises(BadInput, match="There is no task"):
        spelled(line)


def test_the_program_acts_on_the_word(cli, tmp_path):
    assert "tf2.4-" in cli("setup", "2.4", "--machine", "linux-cpu", "--json").json["env"]
    for task in ("doctor", "clean"):
        done = cli(task, "nowhere", "--json", cwd=tmp_path)
        assert "nowhere" in done.json["error"]
        assert "no task" not in done.json["error"]

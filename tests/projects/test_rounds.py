"""Which moves a failure leads to, and which round is kept. The index is real, with tiny wheels."""

from dataclasses import replace

import pytest

from support import offline
from support.engine import make_wheel
from tfrecipes.projects import checking, choice
from tfrecipes.projects.changes import ADD, EARLIER, Move
from tfrecipes.projects.preferences import Preferences
from tfrecipes.projects.proof import Failure
from tfrecipes.projects.reading import read_project
from tfrecipes.projects.repair import Installed, Repairs
from tfrecipes.projects.rounds import MAX_ROUNDS, Attempt, Round, Rounds
from tfrecipes.projects.verdict import Verdict
from tfrecipes.resolve.index import Index
from tfrecipes.tables.profiles import PROFILES

INSTALLED = Installed(
    {"plots": "3", "base": "5", "tensorflow-cpu": "2.12.1"},
    {"plots": "plots", "base": "base", "tensorflow": "tensorflow-cpu"},
)
LACKS = "ImportError: cannot import name 'gone' from 'base'"


@pytest.fixture
def start(tmp_path, index, monkeypatch):
    """Start the rounds of a project, in which `plots` is two years behind `base`."""
    offline.set_variables(monkeypatch, index.variables)
    for name in ("plots", "base"):
        for number in range(1, 8):
            wheel = make_wheel(index.folder, name, str(number))
            index.days[wheel.name] = f"{2018 + number}-01-01"

    def make(requirements, error=LACKS, frames=("plots/__init__.py",), is_command=False):
        folder = tmp_path / "project"
        (folder / "datasets").mkdir(parents=True)
        (folder / "datasets" / "own.py").touch()
        (folder / "requirements.txt").write_text(requirements.replace(" ", "\n"))
        (folder / "train.py").write_text("import plots, tensorflow")
        project = replace(read_project(folder), dated=checking.parse_date("2023-06"))
        ranked = choice.ranked(project, PROFILES["linux-cpu"], None)
        repairs = Repairs(project, Preferences(ranked[0], Index(), (), {}), ())
        traceback = "".join(f'  File "/site-packages/{path}", line 1\n' for path in frames)
        failure = Failure("plots", error, traceback + error, is_command)
        if is_command:
            verdict = Verdict(project, command="plots", command_failure=failure)
        else:
            verdict = Verdict(project, {"plots": failure})
        rounds = Rounds(ranked, lambda candidates: next(iter(candidates), None))
        first = Round(Attempt(ranked[0]), verdict, INSTALLED, repairs)
        rounds.begin(first.attempt)
        rounds.record(first)
        return rounds, first

    return make


def moves(attempt):
    return [(move.package, move.kind, move.version) for move in attempt.moves]


@pytest.mark.parametrize(
    ("requirements", "expected"),
    [
        ("plots base", ("plots", "later", "5")),
        ("plots==3 base", ("base", "earlier", "2")),
        ("plots==3 base==5", ("plots", "later", "5")),
    ],
)
def test_one_package_joins_the_others_time_and_a_pin_moves_last(start, requirements, expected):
    rounds, _ = start(requirements)
    assert moves(rounds.next_attempt()) == [expected]


def test_rounds_that_change_nothing_end_and_the_first_stays_the_best(start):
    rounds, first = start("plots base")
    tried = [first.attempt]
    while attempt := rounds.next_attempt():
        assert attempt.candidate is first.attempt.candidate
        tried.append(attempt)
        rounds.record(replace(first, attempt=attempt))
    assert len({attempt.moves for attempt in tried}) == len(tried) == MAX_ROUNDS
    rounds.record(first)
    assert rounds.best.attempt is first.attempt


@pytest.mark.parametrize(("pin", "changes"), [("tensorflow", True), ("tensorflow==2.12.1", False)])
def test_tensorflow_changes_for_a_failure_inside_it_but_not_against_a_pin(start, pin, changes):
    rounds, _ = start(pin, "TypeError: no such argument", ["tensorflow/x.py"], is_command=True)
    assert (rounds.next_attempt() is not None) == changes


@pytest.mark.parametrize(
    "error",
    [
        "OSError: sndfile library not found",
        "ValueError: Shapes (2,) and (3,) are incompatible",
        "ModuleNotFoundError: No module named 'datasets'",
    ],
)
def test_what_no_version_could_cure_starts_no_round(start, error):
    rounds, _ = start("plots", error, frames=(), is_command=True)
    assert rounds.next_attempt() is None


def test_an_added_package_stays_when_it_is_moved(start):
    _, first = start("plots")
    attempt = first.attempt.with_moves([Move("base", ADD)]).with_moves([Move("base", EARLIER, "2")])
    assert [move.kind for move in attempt.moves] == [ADD, EARLIER]


def test_a_name_that_scipy_hides_without_pillow_brings_pillow(start):
    error = "AttributeError: module 'scipy.misc' has no attribute 'imread'"
    rounds, _ = start("plots", error, frames=())
    assert moves(rounds.next_attempt()) == [("pillow", ADD, "")]

"""What is kept between runs about the tool's own tasks."""

import random
import shutil
import sys

import pytest

from support.program import ROOT
from tfrecipes.cli.memo import Memo

PLAN = ("setup", "--machine", "linux-cpu")
LOUD = """\
import sys
from tfrecipes.model import Plan, Recipe, Run, Step, Use
print("loading loud", file=sys.stderr)
RECIPE = Recipe("Says so", lambda machine, options: Plan((Step("one", "x", (Run(("true",)),)),)))
"""


@pytest.fixture
def checkout(tmp_path):
    """A copy of the tool that has never run, with one more recipe of its own."""
    root = tmp_path / "checkout"
    for name in ("src", "recipes"):
        shutil.copytree(ROOT / name, root / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "tasks.py", root)
    (root / "recipes/loud").mkdir()
    (root / "recipes/loud/recipe.py").write_text(LOUD)
    return root


@pytest.fixture
def invoke(cli, checkout):
    program = (sys.executable, "-m", "invoke")
    return lambda *words, env=None: cli(*words, program=program, cwd=checkout, env=env)


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_a_second_run_says_the_same_and_loads_no_other_recipe(invoke, home):
    for words in (("--list",), PLAN):
        first, second = invoke(*words), invoke(*words)
        assert (first.returncode, second.returncode) == (0, 0)
        assert second.stdout == first.stdout
        assert "loading loud" in first.stderr
        assert "loading loud" not in second.stderr
    assert "--plan" in invoke("loud.one", "--help").stdout
    assert not home.exists()


def test_each_edit_shows_at_once(invoke, checkout):
    file = checkout / "recipes/loud/recipe.py"
    assert "loud.one" in invoke("--list").stdout
    edit(file, '"one"', '"two"')
    assert "loud.two" in invoke("--list").stdout
    edit(checkout / "src/tfrecipes/cli/commands/setup.py", "Choose the best", "Take the best")
    assert "Take the best" in invoke("--list").stdout
    assert "Recipe: install-cpu" in invoke(*PLAN).stderr
    edit(file, ")),)))", ")),)), rank=1)")
    assert "Recipe: loud" in invoke(*PLAN).stderr
    edit(file, "import sys", "import nothing")
    for _ in range(2):
        assert "warning: The recipe loud is broken" in invoke(*PLAN).stderr


def test_steps_borrowed_from_a_users_recipe_follow_it(invoke, checkout, recipe):
    lender = recipe("lender", "Step('lent', 'x')")
    edit(checkout / "recipes/loud/recipe.py", "Plan((", "Plan((Use('lender'), ")
    assert "loud.lent" in invoke("--list").stdout
    edit(lender / "recipe.py", "'lent'", "'sent'")
    assert "loud.sent" in invoke("--list").stdout


def test_nothing_is_kept_where_bytecode_is_not_wanted(invoke, checkout):
    assert "loud.one" in invoke("--list", env={"PYTHONDONTWRITEBYTECODE": "1"}).stdout
    assert not list(checkout.rglob("__pycache__"))


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    return tmp_path / "cache" / "memo.json"


def test_a_damaged_file_never_gives_a_wrong_fact(file):
    Memo(file, ()).recall("steps", lambda: [["env", "Make it"]])
    assert Memo(file, ()).recall("steps", list) == [["env", "Make it"]]
    whole, chance = file.read_bytes(), random.Random(1)
    damaged = [b"", b"[]", b"null", b'{"key": 1}', b"\xff\xfe\x00", b"[" * 100_000]
    for _ in range(200):
        at = chance.randrange(len(whole))
        damaged += [whole[:at], whole[:at] + chance.randbytes(1) + whole[at + 1 :]]
    for content in damaged:
        file.write_bytes(content)
        assert Memo(file, ()).recall("steps", list) in ([], [["env", "Make it"]])


def test_a_place_that_cannot_be_written_is_no_error(file):
    file.parent.write_text("A file, where the folder would go.")
    assert Memo(file, ()).recall("steps", lambda: ["env"]) == ["env"]

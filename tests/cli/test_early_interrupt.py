"""Ctrl-C before a task has begun ends the program as it would during one."""

import sys

import pytest

from support.machines import write_tree
from support.program import PROGRAM, ROOT

CTRL_C = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.raise_signal(signal.SIGINT)
"""
INVOKE = (sys.executable, "-m", "invoke", "--search-root", ROOT)
pytestmark = pytest.mark.parametrize("program", [PROGRAM, INVOKE], ids=["tfrecipes", "invoke"])


def test_while_the_recipes_load(cli, program, tmp_path):
    write_tree(tmp_path, {"mine/recipes/slow/recipe.py": CTRL_C})
    done = cli("list", "--json", program=program, env={"TFRECIPES_PATH": str(tmp_path / "mine")})
    assert done.returncode == 130, done.stderr
    assert done.json["problems"][0]["cause"] == "Interrupted."


def test_while_the_tool_is_imported(cli, program, tmp_path):
    write_tree(tmp_path, {"first/tomli.py": CTRL_C})
    done = cli("list", program=program, env={"PYTHONPATH": f"{tmp_path / 'first'}:{ROOT / 'src'}"})
    assert (done.returncode, done.stderr) == (130, "")

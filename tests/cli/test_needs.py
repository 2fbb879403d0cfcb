"""The choice of tests: what is left out is told, and never counts as a pass."""

import re
import sys

import pytest

from support.program import ROOT

TESTS = """
import pytest

@pytest.mark.needs("sh")
def test_has_its_tool(): pass

@pytest.mark.needs("sh", "no-such-tool")
def test_lacks_one(): pass
"""
LEFT_OUT = "1 passed; 1 left out, for lack of no-such-tool (1)."
OF_EACH_COST = """
import pytest

def test_plain(): pass

@pytest.mark.everyday
@pytest.mark.tensorflow
def test_chosen(): pass

@pytest.mark.slow
def test_slow(): pass

@pytest.mark.tensorflow
def test_trains(): pass

@pytest.mark.bazel
def test_builds(): pass
"""


def run_pytest(cli, folder, flags):
    program = (sys.executable, "-m", "pytest", "-p", "xdist.plugin", "-p", "support.needs")
    env = {"PYTHONPATH": ROOT, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return cli(*flags.split(), program=program, cwd=folder, env=env)


@pytest.mark.parametrize(
    ("flags", "status", "line"),
    [
        ("", 0, LEFT_OUT),
        ("--numprocesses=2", 0, LEFT_OUT),
        ("-k lacks", 5, "0 passed; 1 left out, for lack of no-such-tool (1)."),
        ("--all", 1, "1 passed, 1 with errors; none left out for lack of a tool."),
    ],
)
def test_the_closing_line(cli, tmp_path, flags, status, line):
    (tmp_path / "test_two.py").write_text(TESTS)
    done = run_pytest(cli, tmp_path, flags)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (status, line), done.stdout


@pytest.mark.parametrize(
    ("flags", "ran", "counts"),
    [
        ("--numprocesses=1", "plain chosen", "2 passed; 3 left for --all"),
        ("--quick", "plain", "1 passed; 4 left for --all"),
        ("--all", "plain chosen slow trains builds", "5 passed"),
        ("--numprocesses=1 test_five.py", "plain chosen slow trains builds", "5 passed"),
        ("--quick test_five.py", "plain slow", "2 passed; 3 left for --all"),
    ],
)
def test_slow_tests_are_left_for_all_unless_named(cli, tmp_path, flags, ran, counts):
    (tmp_path / "test_five.py").write_text(OF_EACH_COST)
    done = run_pytest(cli, tmp_path, f"-rp {flags}")
    assert re.findall(r"^PASSED .*::test_(\w+)", done.stdout, re.MULTILINE) == ran.split()
    assert done.stdout.splitlines()[-1] == f"{counts}; none left out for lack of a tool."

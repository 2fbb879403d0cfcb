"""The `needs` marker: what is left out is told, and never counts as a pass."""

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
    program = (sys.executable, "-m", "pytest", "-p", "support.needs")
    done = cli(*flags.split(), program=program, cwd=tmp_path, env={"PYTHONPATH": ROOT / "tests"})
    assert (done.returncode, done.stdout.splitlines()[-1]) == (status, line), done.stdout

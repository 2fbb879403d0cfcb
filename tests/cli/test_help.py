"""Short help, for a terminal or a pipe."""

import ast
import os
import re
import subprocess

import pytest

from support.program import PROGRAM, ROOT, variables
from tfrecipes.cli import commands


@pytest.mark.parametrize("words", ["", "--help", "help"])
def test_the_overview_fits_a_screen_and_starts_with_the_common_tasks(cli, words):
    done = cli(*words.split())
    lines = done.stdout.splitlines()
    assert (done.returncode, done.stderr) == (0, "")
    assert len(lines) <= 40
    assert max(map(len, lines)) <= 80
    assert [line.split()[0] for line in lines[2:5]] == ["Common", "setup", "doctor"]
    assert {*commands.COMMANDS, "install-cpu", "build-m1"} <= set(re.split(r"[\s,]", done.stdout))


@pytest.mark.parametrize("words", ["help setup", "--help setup", "setup 2.4 --help"])
def test_a_tasks_help_gives_its_argument_and_flags(cli, words):
    help = cli(*words.split()).stdout
    assert "is the value of --tf" in help
    assert "--requirements" in help


def test_invokes_own_options_have_a_page(cli):
    assert "--print-completion-script" in cli("help", "options").stdout


@pytest.mark.parametrize("words", ["", "--list", "help setup", "envs"])
def test_a_closed_pipe_ends_quietly(words):
    reader, writer = os.pipe()
    os.close(reader)
    argv = [*PROGRAM, *words.split()]
    done = subprocess.run(argv, stdout=writer, stderr=subprocess.PIPE, env=variables())
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_every_command_is_in_the_table_and_at_the_top_of_tasks_py():
    sources = (file.read_text() for file in (ROOT / "src/tfrecipes/cli/commands").glob("*.py"))
    defined = set(re.findall(r'@command\(\s*"(.+?)"', "".join(sources)))
    summary = ast.get_docstring(ast.parse((ROOT / "tasks.py").read_text()))
    assert defined == set(commands.COMMANDS) == set(re.findall(r"(?m)^ *([a-z-]+)  +\w", summary))

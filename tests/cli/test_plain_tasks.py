"""A contributor's own `@task`, added to the end of a checkout's tasks.py."""

import shutil
import sys

import pytest

from support.program import ROOT

ADDED = '''
from invoke import call, task


@task(aliases=["hi"])
def greet(context, name, times=1, loud=False):
    """Say hello."""
    context.run(f"echo hello {name} {times + 1} {loud}", in_stream=False)


@task(pre=[call(namespace["install-cpu.env"], tf="2.4", machine="linux-cpu")])
def after_step(context):
    print("the step came first")


@task(pre=[namespace["install-cpu.env"]])
def after_bare_step(context):
    print("the step came first")


@task(pre=[call(namespace["install-cpu.env"], ft="2.4")])
def mistyped(context):
    print("this must not run")
'''


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    path = tmp_path_factory.mktemp("checkout")
    shutil.copytree(ROOT / "src", path / "src")
    for name in ("recipes", "constraints"):
        (path / name).symlink_to(ROOT / name)
    (path / "tasks.py").write_text((ROOT / "tasks.py").read_text() + ADDED)
    return path


@pytest.fixture(params=["tfrecipes", "invoke"])
def run(request, cli, checkout):
    """`./run` is `python -m tfrecipes`, and works from any folder."""
    program = (sys.executable, "-m", request.param)
    cwd = checkout if request.param == "invoke" else checkout.parent
    env = {"PYTHONPATH": checkout / "src"}
    return lambda line: cli(*line.split(), program=program, cwd=cwd, env=env)


def test_it_takes_its_own_arguments_in_a_chain(run):
    done = run("greet setup -t 2 --loud setup 2.4 --machine linux-cpu hi --name=you")
    lines = done.stdout.splitlines()
    assert (lines[0], lines[-1]) == ("hello setup 3 True", "hello you 2 False"), done.stderr
    assert "tf2.4-" in lines[1]


def test_a_step_runs_before_it(run):
    done = run("--dry after-step after-bare-step")
    first, second, rest = done.stdout.split("the step came first\n")
    assert "tf2.4-" in first
    assert "install-cpu.env:" in second
    assert rest == ""


def test_a_failed_step_stops_it(run):
    done = run("mistyped")
    assert (done.returncode, done.stdout) == (2, "")
    assert "There is no option ft" in done.stderr


def test_it_has_help_and_clear_errors(run):
    assert "From tasks.py: greet, after-step" in run("").stdout
    assert "Say hello." in run("help greet").stdout
    done = run("greet you --tims 2")
    assert done.returncode == 2
    assert "Did you mean --times?" in done.stderr

"""Nox gets its Pythons as `setup` does."""

import sys

import pytest

from support.program import ROOT

#: Nox, on a machine whose only Python is the one that runs it.
ONE_PYTHON = """
import os, runpy, sys
from tfrecipes.conda import install as conda
from tfrecipes.machines import pythons
own = os.path.join(os.environ["TFRECIPES_HOME"], "pythons/*/bin")
pythons._patterns = lambda: [own]
pythons._candidates = lambda found=pythons._candidates: [os.path.realpath(sys.executable), *found()]
if platform := os.environ.get("PRETEND_PLATFORM"):
    conda.this_platform = lambda: platform
runpy.run_module("nox", run_name="__main__")
"""
OURS = "{}.{}".format(*sys.version_info)
APPLE_SILICON = {"PRETEND_PLATFORM": "macos-arm64"}


@pytest.fixture
def nox(cli, tmp_path):
    program = (sys.executable, "-c", ONE_PYTHON, "-f", ROOT / "noxfile.py")
    (tmp_path / "empty").mkdir()

    def run(*words, **env):
        flags = ("--envdir", tmp_path / "envs", *words)
        return cli(*flags, program=program, env={"PATH": tmp_path / "empty", **env})

    return run


def test_listing_installs_nothing(nox, home):
    assert "smoke-metal-3.8" in nox("-l").stdout
    assert not home.exists()


@pytest.mark.registry
@pytest.mark.slow
def test_a_missing_python_is_installed_once(nox, recipe, home, tmp_path):
    recipe("older", "Step('env', 'x', (Environment('3.8'),))")
    first, second = nox("-s", "older"), nox("-s", "older-3.8")
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    assert "Installing Python 3.8 from conda-forge" in first.stderr
    assert "Installing Python" not in second.stderr
    python = (tmp_path / "envs/older-3-8/bin/python").resolve()
    assert python == (home / "pythons/3.8/bin/python3.8").resolve(strict=True)


def test_a_python_that_cannot_be_had_fails_with_the_cause(nox, tmp_path):
    done = nox("-s", "smoke-cpu-3.8", TFRECIPES_CONDA_CHANNEL=tmp_path / "empty")
    assert done.returncode == 1
    assert "Python 3.8 not found, and not installed" in done.stderr
    assert str(tmp_path / "empty") in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_a_pair_that_cannot_exist_is_left_out_and_is_never_the_pass(nox, recipe):
    file = recipe("both", f"Step('env', 'x', (Environment({OURS!r}),))") / "recipe.py"
    file.write_text(file.read_text().replace("NoOptions)", f"pythons=('3.7', {OURS!r}))"))
    done = nox("-s", "both", **APPLE_SILICON)
    assert done.returncode == 0, done.stderr
    assert "both-3.7 skipped: Neither Python 3.7" in done.stderr
    assert f"both-{OURS} was successful" in done.stderr

    for words in (["both-3.7", f"both-{OURS}"], ["both", "-p", "3.7"], ["smoke-xla"]):
        done = nox("-s", *words, **APPLE_SILICON)
        assert done.returncode == 1
        assert "-3.7 aborted: Neither Python 3.7" in done.stderr

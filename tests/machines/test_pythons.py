import os
import sys

import pytest

from tfrecipes.machines import pythons
from tfrecipes.system.work_context import QUIET


@pytest.fixture(autouse=True)
def _fresh_search():
    pythons.find_pythons.cache_clear()
    yield
    pythons.find_pythons.cache_clear()


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


def test_an_interpreter_is_found_behind_its_broken_shim(tmp_path, monkeypatch):
    real = script(tmp_path / "py env/versions/x/bin/python3", f'exec "{sys.executable}" "$@"')
    shim = script(tmp_path / "py env/shims/python3.7", "echo not found >&2; exit 127")
    broken = script(tmp_path / "bin/python3.8", "exit 1")
    liar = script(tmp_path / "bin/python3.9", "echo hello")
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path / "py env"))
    monkeypatch.setenv("PATH", f"{os.path.dirname(shim)}:{tmp_path / 'bin'}")
    found = {python.path: python.version for python in pythons.find_pythons()}
    assert found[real] == "{}.{}.{}".format(*sys.version_info)
    assert not {shim, broken, liar} & found.keys()


@pytest.mark.needs("linux")  # On a Mac, each is also asked for its CPU.
@pytest.mark.parametrize(
    ("says", "library", "version"),
    [
        ("Python 3.8.2", True, "3.8.2"),
        ("Python 3.8.2+", True, "3.8.2"),
        ("Python 3.8.0rc1", True, None),
        ("Python 3.6.9", True, None),
        ("Python 3.8.2", False, None),
    ],
)
def test_only_an_interpreter_beside_its_library_is_taken_at_its_word(
    tmp_path, monkeypatch, says, library, version
):
    path = script(tmp_path / "versions/x/bin/python3.8", f'[ "$1" = -V ] && echo {says}')
    if library:
        script(tmp_path / "versions/x/lib/python3.8/os.py", "")
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path))
    assert {python.path: python.version for python in pythons.find_pythons()}.get(path) == version


def test_an_interpreter_without_ssl_is_passed_over(tmp_path, monkeypatch):
    body = f'case "$4" in *_ssl*) exit 1;; esac; exec "{sys.executable}" "$@"'
    partial = script(tmp_path / "versions/x/bin/python3", body)
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path))
    assert pythons.find_pythons()[0].path == partial
    chosen = pythons.ensure_python("{}.{}".format(*sys.version_info), QUIET)
    assert str(chosen) != partial
    assert chosen.is_file()

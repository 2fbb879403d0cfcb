"""A Python from conda-forge builds C extensions in a home like a Mac's."""

import subprocess

import pytest

from tfrecipes.conda import install as conda
from tfrecipes.envs import installer
from tfrecipes.system.work_context import QUIET

pytestmark = [pytest.mark.slow, pytest.mark.registry, pytest.mark.needs("gcc")]
SETUP = "from setuptools import *; setup(name='answer', ext_modules=[Extension('answer', ['a.c'])])"
SOURCE = """
#include <Python.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "answer", "forty-two"};
PyMODINIT_FUNC PyInit_answer(void) { return PyModule_Create(&module); }
"""


def test_a_path_with_a_space_builds_and_an_earlier_install_is_mended(tmp_path, monkeypatch):
    prefix = tmp_path / "Ann's Library" / "Application Support" / "3.8"
    with monkeypatch.context() as patch:  # As the last release installed it.
        patch.setattr(conda, "quote_build_flags", lambda prefix: [])
        python = conda.install_python("3.8", prefix)
    installer.create_virtualenv(python, tmp_path / "env", QUIET)
    subprocess.run(
        [tmp_path / "env/bin/python", "-m", "pip", "install", "--quiet", "setuptools"], check=True
    )
    (tmp_path / "setup.py").write_text(SETUP)
    (tmp_path / "a.c").write_text(SOURCE)

    def run(*arguments):
        argv = [tmp_path / "env/bin/python", *arguments]
        return subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)

    assert run("setup.py", "build_ext", "--inplace").returncode != 0

    (prefix / "added").touch()
    for _ in range(2):
        conda.install_python("3.8", prefix)
    built = run("setup.py", "build_ext", "--inplace")

    assert built.returncode == 0, built.stderr
    assert run("-c", "import answer; print(answer.__doc__)").stdout == "forty-two\n"
    assert (prefix / "added").exists()

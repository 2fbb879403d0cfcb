"""What a fork server loads once, so that each run of the program need not.

The imports and the tables are most of a short run. No command runs in the server, so each fork
starts as clean as a new interpreter: it knows no machine, no secret and no recipe of a test's.
"""

import os
import runpy
import sys
import tempfile

import tfrecipes.cli.program  # noqa: F401
from tfrecipes.engine.catalogue import Catalogue
from tfrecipes.system.home import shipped_content
from tfrecipes.tables.profiles import PROFILES


def read_tables():
    """Planning reads each table that the program needs to list its tasks."""
    shipped = Catalogue([shipped_content()])
    for name, recipe in shipped.recipes.items():
        shipped.refusals(name, PROFILES[recipe.example])


def run_program(args, env, cwd, streams):
    """Become `python -m tfrecipes`. `streams` has the files for input, output and errors."""
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    tempfile.tempdir = None  # It is chosen again, by this run's variables.
    for number, path in enumerate(streams):
        with open(path, "ab" if number else "rb") as file:
            os.dup2(file.fileno(), number)
    sys.stdin = sys.__stdin__ = os.fdopen(0, closefd=False)  # multiprocessing closed it.
    sys.argv = ["tfrecipes", *args]
    runpy.run_module("tfrecipes", run_name="__main__", alter_sys=True)


read_tables()

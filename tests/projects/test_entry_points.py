"""Which files of a project are its main ones."""

import json

import pytest

from tfrecipes.model import BadInput
from tfrecipes.projects.reading import read_project

TF = "import tensorflow as tf\n"
FIT = f"{TF}tf.keras.Model().fit()\n"
NOTEBOOK = json.dumps({"cells": [{"cell_type": "code", "source": FIT}]})
SETUP = "from setuptools import setup\nsetup(name='slope')\n"


@pytest.fixture
def read(tmp_path):
    def read(files, **flags):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return read_project(tmp_path, **flags)

    return read


def mains(project):
    return [entry.path for entry in project.code.mains]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"go.py": "import net", "net.py": FIT, "plot.py": "import yaml"}, ["go.py"]),
        ({"train.py": FIT, "demo.ipynb": NOTEBOOK, "tools/shrink.py": FIT}, ["train.py"]),
        ({"a.ipynb": NOTEBOOK, "plot.py": "import yaml"}, ["a.ipynb"]),
        ({"examples/a.py": FIT, "tests/test_a.py": FIT}, ["examples/a.py"]),
        ({"a.py": FIT, "train.py": FIT}, ["train.py", "a.py"]),
        (
            {"README.md": "python get.py\n`python3 -u cut.py`", "get.py": "", "tools/cut.py": TF},
            ["tools/cut.py", "get.py"],
        ),
        ({"README.md": "python -m slope", "slope/__main__.py": TF}, ["slope/__main__.py"]),
        (
            {"setup.py": SETUP, "src/slope/__init__.py": "", "src/slope/layers.py": TF},
            ["src/slope/"],
        ),
    ],
)
def test_main_entry_points(read, files, expected):
    assert mains(read(files)) == expected


def test_what_is_needed_at_the_start_later_and_on_the_side(read):
    project = read(
        {
            "train.py": f"{FIT}from lib import data\ndef plot():\n  import lib.plots\n",
            "lib/__init__.py": "",
            "lib/data.py": "from . import deep\nif __name__ == '__main__':\n  import tqdm\n",
            "lib/deep.py": "import yaml",
            "lib/plots.py": "import matplotlib",
            "tools/shrink.py": "import torch",
        }
    )
    found = {use.name: (use.side, use.deferred) for use in project.code.imports}
    assert found == {
        "tensorflow": (False, False),
        "yaml": (False, False),
        "matplotlib": (False, True),
        "tqdm": (True, False),
        "torch": (True, False),
    }


def test_main_and_skip(read):
    files = {"train.py": FIT, "tools/cut.py": f"{TF}import cv2", "old/train.py": FIT}
    project = read(files, main=["tools/cut.py"], skip=["old", "cv2"])
    assert [entry.path for entry in project.code.entry_points] == ["tools/cut.py", "train.py"]
    assert mains(project) == ["tools/cut.py"]
    assert "opencv-python" in project.skipped


def test_the_file_that_the_proof_runs_is_main(read):
    project = read({"train.py": FIT, "tools/cut.py": TF}, command="python tools/cut.py --small")
    assert mains(project) == ["tools/cut.py", "train.py"]


@pytest.mark.parametrize(
    "flags", [{"main": ["nothing.py"]}, {"main": [".."]}, {"skip": ["nothing"]}]
)
def test_a_name_that_the_project_lacks_is_refused(read, flags):
    with pytest.raises(BadInput, match=f"--{next(iter(flags))}"):
        read({"train.py": FIT}, **flags)


def test_a_command_of_the_packaging_is_main(read):
    packaging = '[project]\nname = "slope"\n[project.scripts]\nslope = "cli:main"\n'
    assert mains(read({"pyproject.toml": packaging, "cli.py": "", "train.py": FIT})) == [
        "train.py",
        "cli.py",
    ]


def test_a_module_that_is_imported_in_either_of_two_ways_is_main(read):
    code = f"try:\n  from .net import M\nexcept ImportError:\n  from net import M\n{FIT}"
    (train,) = read({"train.py": code, "net.py": "import yaml"}).code.mains
    assert train.loaded == {"train.py", "net.py"}

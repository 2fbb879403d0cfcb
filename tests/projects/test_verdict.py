"""What a failed proof means: whether to publish, what to say, and whom to blame."""

import pytest

from tfrecipes.projects.blame import PYTHON, Blame, blame
from tfrecipes.projects.proof import Failure
from tfrecipes.projects.reading import read_project
from tfrecipes.projects.verdict import Verdict

FIT = "import tensorflow as tf\ntf.keras.Model().fit()\n"
ABSENT = {"secret": "ModuleNotFoundError: No module named 'secret'"}


@pytest.fixture
def verdict(tmp_path):
    def make(errors, main=(), **files):
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(text)
        failures = {name: Failure(name, error, error) for name, error in errors.items()}
        return Verdict(read_project(tmp_path, main=main), failures)

    return make


@pytest.mark.parametrize(
    ("code", "name", "error", "fix"),
    [
        ("tf.Session", "tensorflow.Session", "AttributeError", "from 1.13 to 1.15"),
        ("tf.Sesion", "tensorflow.Sesion", "AttributeError", "The nearest is tensorflow.Session"),
        ("import secret", "secret", ABSENT["secret"], "--add PACKAGE"),
        ("import cv2", "cv2", "ImportError: libGL.so.1: cannot open shared", "install libgl1"),
    ],
)
def test_a_refusal_says_what_to_do(verdict, code, name, error, fix):
    (problem,) = verdict({name: error}, train=f"{FIT}{code}").problems()
    assert f"{name} (train.py:3)" in problem.cause
    assert fix in problem.fix


def test_a_side_file_is_named_and_refuses_nothing(verdict):
    found = verdict(ABSENT, train=FIT, plot="import secret")
    assert found.is_proven and not found.problems()
    assert found.notes()[0].startswith("secret (plot.py:1) does not resolve")
    assert found.as_json()["files"] == [
        {"path": "train.py", "role": "main", "ready": True, "missing": []},
        {"path": "plot.py", "role": "side", "ready": False, "missing": ["secret (plot.py:1)"]},
    ]


def test_one_main_that_starts_is_enough_unless_the_user_named_another(verdict):
    files = {"train": FIT, "other": f"import secret\n{FIT}"}
    found = verdict(ABSENT, **files)
    assert not found.is_refused and not found.is_proven
    assert verdict(ABSENT, main=["train.py", "other.py"], **files).is_refused


@pytest.mark.parametrize("code", ["def later():\n  import secret", "{}.iteritems()"])
def test_what_may_never_be_reached_is_published_but_not_as_ready(verdict, code):
    found = verdict(ABSENT, train=f"{FIT}{code}")
    assert not found.is_refused and not found.is_proven
    assert found.lines()[0].startswith("  not ready  train.py: it starts, but lacks")


@pytest.mark.parametrize(("failing", "is_refused"), [("ab", True), ("a", False), ("b", False)])
def test_one_branch_of_a_try_import_has_to_resolve(verdict, failing, is_refused):
    code = f"try:\n  from a import x\nexcept ImportError:\n  from b import x\n{FIT}"
    errors = {f"{module}.x": "ImportError" for module in failing}
    assert verdict(errors, train=code).is_refused == is_refused


OWNERS = {"skimage": "scikit-image", "numpy": "numpy", "six": "six", "google.protobuf": "protobuf"}


@pytest.mark.parametrize(
    ("files", "error", "expected"),
    [
        (
            "train.py skimage/util.py",
            "ImportError: cannot import name '_x' from 'numpy.lib.arraypad'",
            Blame("scikit-image", "numpy", lacks_name=True),
        ),
        (
            "train.py numpy/__init__.py",
            "AttributeError: module 'numpy' has no attribute 'float'",
            Blame("", "numpy", lacks_name=True),
        ),
        (
            "skimage/io.py six.py google/protobuf/descriptor.py",
            "TypeError: Descriptors cannot be created directly.",
            Blame("scikit-image", "protobuf"),
        ),
        ("skimage/io.py", "No module named 'imp'", Blame("scikit-image", PYTHON, lacks_name=True)),
        ("skimage/io.py", "No module named 'yaml'", Blame("scikit-image", absent="yaml")),
        ("train.py", "ValueError: wrong shape", Blame()),
    ],
)
def test_the_traceback_names_the_parties(files, error, expected):
    text = "Traceback (most recent call last):\n"
    for file in files.split():
        path = file if file == "train.py" else f"/env/lib/python3.9/site-packages/{file}"
        text += f'  File "{path}", line 1, in <module>\n'
        text += '  File "<frozen importlib._bootstrap>", line 2, in _load\n'
    assert blame(text + error, error, OWNERS) == expected

"""The table of names: its stored answers, and how a wheel becomes a column of it."""

import gzip
import importlib
import zipfile

import pytest

from tfrecipes.knowledge import names
from tfrecipes.model import minor
from tfrecipes.tables import name_table, releases
from tfrecipes.tables.name_table import Table

TINY = {
    "tensorflow/__init__.py": '''"""A text with a line that looks like code:
def in_a_text(): pass
"""
import sys as _sys
from tensorflow._api.v2 import math
from tensorflow.python.ops import Session as Run, log
_current_module = _sys.modules[__name__]
_home = "keras.api." + "_v2"
setattr(_current_module, "keras", LazyLoader("keras", globals(), _home))
gone = 1
del gone
''',
    "tensorflow/_api/v2/math/__init__.py": "from tensorflow.python.ops import log\n",
    "tensorflow/python/ops.py": """__all__ = ["log"]
def log(
    x,
):
    global counter
    local = 1
class Session:
    def run(self): pass
try:
    import fast
except ImportError:
    slow = None
""",
    "tensorflow/python/starred.py": "from .ops import *\n",
    "tensorflow/python/foreign.py": "from numpy import *\n",
    "tensorflow/python/dynamic.py": "globals().update(made())\n",
    "tensorflow/python/broken.py": "print 'Python 2'\n",
    "tensorflow/python/compiled.cpython-37m-x86_64-linux-gnu.so": "",
    "tensorflow-9.0.dist-info/METADATA": "Version: 9.0\nRequires-Dist: Keras (>=2,<3)\n",
}


@pytest.fixture
def check():
    return lambda name: importlib.import_module(f"scripts.{name}")


@pytest.fixture
def tiny(check, tmp_path):
    with zipfile.ZipFile(tmp_path / "tiny.whl", "w") as wheel:
        for name, text in TINY.items():
            wheel.writestr(name, text)
    return check("names_wheels").read(tmp_path / "tiny.whl")


def test_the_table_is_small_and_has_the_last_patch_of_every_release():
    last = {minor(version): version for version in releases.versions()}
    assert name_table.stored().versions("tensorflow") == list(last.values())
    assert name_table.PATH.stat().st_size < 1_000_000


@pytest.mark.parametrize(
    ("name", "first", "last"),
    [
        ("tensorflow.Session", "1.13", "1.15"),
        ("tensorflow.contrib", "1.13", "1.15"),
        ("tensorflow.contrib.slim.conv2d", "1.13", "1.15"),
        ("tensorflow.examples.tutorials.mnist.input_data", "1.13", "1.15"),
        ("tensorflow.estimator.Estimator", "1.13", "2.15"),
        ("tensorflow.compat.v1.estimator.Estimator", "1.13", "2.15"),
        ("tensorflow.compat.v1.layers.dense", "1.13", "2.15"),
        ("tensorflow.compat.v1.Session", "1.13", ""),
        ("tensorflow.keras.layers.Dense", "1.13", ""),
        ("tensorflow.keras.layers.experimental.preprocessing", "2.1", "2.15"),
        ("tensorflow.summary.scalar", "1.13", ""),
        ("tensorflow.optimizers.Adam", "2.0", ""),
        ("tensorflow.data.AUTOTUNE", "2.4", ""),
        ("keras.layers.core.Dense", "1.13", "2.12"),
        ("keras.ops.matmul", "2.16", ""),
    ],
)
def test_which_releases_have_a_name(name, first, last):
    known = names.covered()
    span = known[known.index(first) : known.index(last or known[-1]) + 1]
    assert names.releases_with(name) == span
    assert all(names.has(name, release) for release in span)


@pytest.mark.parametrize(
    ("name", "release"),
    [
        ("tensorflow.keras.Model.fit", "2.10"),
        ("tensorflow.float32.max", "2.10"),
        ("tensorflow.flags.FLAGS.x", "1.15"),
        ("tensorflow.core.framework.graph_pb2.GraphDef", "2.10"),
        ("tensorflow.compat.v1.nn.rnn_cell.LSTMCell", "2.22"),
        ("tensorflow_addons.layers", "2.10"),
        ("tensorflow.Session", "1.4"),
        ("tensorflow.Session", "nightly"),
        ("", "2.10"),
    ],
)
def test_what_the_table_cannot_tell(name, release):
    assert names.has(name, release) is None


def test_a_member_is_absent_where_its_class_is():
    assert names.has("tensorflow.Session.run", "2.10.1") is False


def test_a_newer_release_counts_as_the_newest():
    assert names.has("keras.ops", "9.1.0rc0") is True
    assert names.has("tensorflow.Session", "9.1") is False


def test_an_attribute_need_not_be_importable():
    assert names.has("tensorflow.losses", "2.10") is True
    assert names.importable("tensorflow.losses", "2.10") is False
    for name in ("tensorflow.keras.layers", "tensorflow.compat.v1", "tensorflow.python.ops"):
        assert all(names.importable(name, release) for release in names.covered())


def test_keras_is_a_separate_choice_for_old_releases():
    name = "keras.backend.tensorflow_backend"
    assert names.has(name, "2.2") is True
    assert names.has(name, "2.2", keras="2.4") is False
    assert names.has(name, "2.10", keras="2.3") is False
    assert names.keras_releases_with(name) == ("2.0", "2.1", "2.2", "2.3")
    assert names.keras_for("2.6.5") == ()


@pytest.mark.parametrize(
    ("keras", "needed"),
    [
        ("2.2.4", "tensorflow.get_default_graph"),
        ("2.2.5", "tensorflow.get_default_graph"),
        ("2.3.1", "tensorflow.python.framework.ops._TensorLike"),
        ("2.4.3", "tensorflow.keras.layers.experimental.preprocessing.RandomRotation"),
    ],
)
def test_a_separate_keras_goes_with_the_releases_that_have_what_it_calls(keras, needed):
    separate = [release for release in names.covered() if names.keras_for(release)]
    offered = [release for release in separate if keras in names.keras_for(release)]
    assert offered == [release for release in separate if names.has(needed, release)]


@pytest.mark.parametrize(
    ("old", "release", "new"),
    [
        ("tensorflow.Session", "2.22", "tensorflow.compat.v1.Session"),
        ("tensorflow.Session.run", "2.22", "tensorflow.compat.v1.Session.run"),
        ("tensorflow.log", "2.22", "tensorflow.math.log"),
        ("tensorflow.random_normal", "2.22", "tensorflow.random.normal"),
        ("tensorflow.gfile.GFile", "2.10", "tensorflow.io.gfile.GFile"),
        ("tensorflow.contrib.rnn.LSTMCell", "2.10", "tensorflow.compat.v1.nn.rnn_cell.LSTMCell"),
        ("tensorflow.python.framework.ops.Tensor", "2.22", "tensorflow.Tensor"),
        ("keras.layers.core.Dense", "2.22", "keras.layers.Dense"),
        ("keras.layers.core", "2.22", "keras.layers"),
        ("keras.layers.merge.concatenate", "2.10", "keras.layers.concatenate"),
        ("keras.utils.np_utils.to_categorical", "2.22", "keras.utils.to_categorical"),
        ("keras.optimizers.Adam", "2.6", "tensorflow.keras.optimizers.Adam"),
    ],
)
def test_where_a_name_went(old, release, new):
    assert names.moved_to(old, release)[0] == new


@pytest.mark.parametrize(
    "name",
    ["tensorflow.contrib", "tensorflow.contrib.slim.conv2d", "tensorflow.no.such", "numpy.log", ""],
)
def test_a_name_that_went_nowhere(name):
    assert names.moved_to(name, "2.22") == ()


def test_nearest_spellings():
    assert names.nearest("tensorflow.Sesion")[0] == "tensorflow.Session"
    assert names.nearest("tensorflow.keras.layer.Dense") == ("tensorflow.keras.layers.Dense",)
    assert names.nearest("keras.layers.dense")[0] == "keras.layers.Dense"
    assert names.nearest("tensorflow.zzzzqq") == names.nearest("tensorflow.Session") == ()


def test_a_wheel_is_read_without_importing_it(check, tiny, tmp_path):
    assert (tiny.version, list(tiny.requires)) == ("9.0", ["keras"])
    entries = check("names_modules").entries
    columns = {
        "tensorflow 9.0": entries(tiny.files),
        "keras 2.0": entries({"keras/api/_v2/__init__": "Dense = 1"}),
    }
    check("names").write(tmp_path / "table.gz", columns, {})
    table = Table.read(tmp_path / "table.gz")
    view = table.view(*columns)
    expected = {
        True: "math.log Run keras.Dense python.starred.log python.ops.counter python.ops.slow",
        False: "in_a_text gone keras.Other python.ops.local python.ops.run python.starred.Session",
        None: "Run.run python.foreign.x python.dynamic.x python.broken.x python.compiled.x",
    }
    for answer, listed in expected.items():
        assert [x for x in listed.split() if view.has(f"tensorflow.{x}") is not answer] == []
    assert view.origin("tensorflow.Run") == ("tensorflow.python.ops", "Session")
    assert view.importable("tensorflow.math") is True
    assert check("names").unpack(table) == columns


def test_an_update_reads_only_what_the_table_lacks(check, tiny, tmp_path):
    path, asked, stored = tmp_path / "table.gz", [], name_table.stored()
    columns = {name: {"tensorflow": {".", "kept"}} for name in stored.columns}
    columns["tensorflow 2.4.1"] = columns.pop("tensorflow 2.4.4")
    check("names").write(path, columns, stored.own_keras)

    def download(requirement, python):
        asked.append(requirement)
        return check("names_wheels").Contents("2.4.4", {}, tiny.files)

    assert check("names").update(path=path, download=download) == ["tensorflow 2.4.4"]
    assert check("names").update(path=path, download=download) == []
    assert asked == ["tensorflow-cpu==2.4.4"]
    table = Table.read(path)
    assert (table.columns, table.own_keras) == (stored.columns, stored.own_keras)
    assert table.view("tensorflow 2.4.4").has("tensorflow.Run") is True
    assert table.view("tensorflow 2.3.4").has("tensorflow.kept") is True


def test_a_table_of_another_format_is_refused(tmp_path):
    (tmp_path / "table.gz").write_bytes(gzip.compress(b'{"format": 99}'))
    with pytest.raises(ValueError, match="format 99"):
        Table.read(tmp_path / "table.gz")


def test_the_comparison_fails_if_the_table_denies_a_real_name(check):
    report = {"tensorflow": "2.10.1", "keras": "2.10.0", "imports": {}}
    judge = check("names_imports").judge
    assert judge({**report, "names": {"tensorflow.nn": True, "tensorflow.Session": False}})
    assert not judge({**report, "names": {"tensorflow.Session": True}})

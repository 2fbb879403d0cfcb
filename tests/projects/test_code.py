"""What reading a project finds in its Python files and notebooks."""

import json
import os
import random
from textwrap import dedent

import pytest

from tfrecipes.model import BadInput
from tfrecipes.projects.code import files as files_module
from tfrecipes.projects.code import notebooks, syntax
from tfrecipes.projects.reading import read_project
from tfrecipes.tables import import_names

TF = "import tensorflow as tf\n"


@pytest.fixture
def read(tmp_path):
    def read(files):
        for name, text in ({"train.py": files} if isinstance(files, str) else files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_project(tmp_path)

    return read


def imports(project):
    return {use.name for use in project.code.imports}


def attributes(project):
    return {use.name.replace("tensorflow", "tf") for use in project.code.names if not use.module}


def notebook(*sources, outputs=(), **metadata):
    cells = [
        {"cell_type": "code", "outputs": outputs, "source": source.splitlines(keepends=True)}
        for source in sources
    ]
    return json.dumps({"cells": cells, "metadata": metadata, "nbformat": 4}, ensure_ascii=False)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import tensorflow.compat.v1 as tf\ntf.Session().run", "tf.compat.v1.Session"),
        ("from tensorflow import keras\nkeras.layers.Dense(1)", "tf.keras.layers.Dense"),
        ("from keras import backend as K\nK.get_session()", "keras.backend.get_session"),
        ("slim = tf.contrib.slim\nslim.conv2d()", "tf.contrib.slim tf.contrib.slim.conv2d"),
        ("def f():\n  return tfk.Model\ntfk = tf.keras", "tf.keras tf.keras.Model"),
        ("tf = tf.compat.v1\ntf.log", "tf.compat.v1 tf.compat.v1.log"),
        ("def f(tf): return tf.idf\ndef g():\n  tf = 1\n  tf.real\ntf.a", "tf.a"),
        ("[tf.x for tf in y]\n(lambda tf: tf.y)\ntf.a", "tf.a"),
        ("class A:\n  tf = 1\n  def f(self): tf.a", "tf.a"),
        ("import tempfile as tf\ntf.mkdtemp()", ""),
        ("tf.math.old = tf.math.new\ntf.math.old()", "tf.math tf.math.new"),
        ("FLAGS = tf.flags.FLAGS\nFLAGS.size", "tf.flags.FLAGS"),
        ("@tf.function\ndef f(x=tf.a): pass\nclass B(tf.B): pass", "tf.function tf.a tf.B"),
        ("f'{tf.a}'  # tf.b\n'tf.c'", "tf.a"),
        ("try: tf.a\nexcept AttributeError: tf.b", ""),
        ("try: tf.a\nexcept ImportError: pass", "tf.a"),
        ("try: tf.a\nexcept Exception: raise", "tf.a"),
        ("if hasattr(tf, 'a'): tf.a\nelse: tf.b", ""),
        ("x = tf.a if tf.__version__ < '2' else tf.b\nhasattr(tf, 'c') and tf.c()", ""),
        ("new = tf.__version__ > '2'\nif new: tf.a", ""),
        ("if args.conversion: tf.a", "tf.a"),
        ("def f():\n  if sys.platform == 'x':\n    return\n  tf.a", ""),
        ("if tf.__version__ < '1.4':\n  raise ImportError\ntf.a", "tf.a"),
        ("if IS_TF2:\n  tf = tf.compat.v1\ntf.a", ""),
        ("tf.layers.f(async=True)\nasync = tf.a", "tf.layers.f tf.a"),
        ("def f[T](x: T):\n  tf.a\ntype X = int\nmatch x:\n  case 1:\n    tf.b", "tf.a tf.b"),
    ],
)
def test_names(read, code, expected):
    project = read(TF + code)
    assert attributes(project) - {"tf"} == set(expected.split())
    assert (project.problems, project.code.python2) == ((), [])


@pytest.mark.parametrize(
    "code",
    [
        "try:\n  import extra\nexcept ImportError:\n  pass",
        "try:\n  import json\nexcept (OSError, ImportError):\n  import extra",
        "with suppress(ImportError):\n  import extra",
        "if typing.TYPE_CHECKING:\n  import extra",
        "if os.name == 'nt':\n  import extra",
        "if K.backend() == 'theano':\n  import extra",
        "pytest.importorskip('extra')\nimport extra.part",
        "try:\n  import json\n  ok = True\nexcept:\n  ok = False\nif ok:\n  import extra",
    ],
)
def test_optional_imports(read, code):
    project = read(code)
    assert (imports(project), project.code.optional_imports) == (set(), {"extra"})


def test_a_long_sum_is_read(read):
    project = read(TF + "x = " + "1 + " * 900 + "tf.a")
    assert (attributes(project), project.problems) == ({"tf.a"}, ())


def test_required_imports(read):
    project = read(
        dedent("""\
        import os, distutils.core, tomllib
        from . import sibling
        from google.colab import drive
        from sklearn.utils import *
        def f():
            import torch, yaml
        try:
            import cv2
        except ImportError:
            sys.exit("Install OpenCV.")
        """)
    )
    found = {(use.name, use.origin, use.deferred) for use in project.code.imports}
    assert found == {
        ("sklearn.utils", "train.py:4", False),
        ("torch", "train.py:6", True),
        ("yaml", "train.py:6", True),
        ("cv2", "train.py:8", False),
    }


def test_local_modules_hide_no_real_package(read):
    project = read(
        {
            "train.py": "import helper, lib.nets, mine, far, wandb, h5py, fast, message_pb2\n"
            "from datasets import cifar\nimport tensorflow",
            "helper.py": "",
            "lib/nets.py": "",
            "src/mine/__init__.py": "import yaml, keras",
            "src/mine/yaml.py": "",
            "src/mine/keras/__init__.py": "",
            "a/b/far.py": "",
            "a/datasets/cifar.py": "",
            "wandb/run/code.py": "",
            "h5py/weights.h5": "",
            "tensorflow/demo.py": "",
            "fast.pyx": "",
            "message.proto": "",
            "setup.py": "import Cython",
            "docs/conf.py": "import sphinx",
        }
    )
    assert imports(project) == {"wandb", "h5py", "yaml", "keras", "tensorflow"}
    (train,) = [entry for entry in project.code.entry_points if entry.path == "train.py"]
    local = {
        "helper.py",
        "lib/nets.py",
        "src/mine/__init__.py",
        "a/b/far.py",
        "a/datasets/cifar.py",
    }
    assert train.loaded == {"train.py", *local}


@pytest.mark.parametrize(
    ("code", "idioms"),
    [
        ("for i in xrange(3): d.iteritems()", ["xrange", "iteritems"]),
        ("from six.moves import xrange\nxrange(3)\nsix.iteritems(d)", []),
        ("def f(): xrange(3)\ntry:\n  xrange\nexcept NameError:\n  xrange = range", []),
        ("if PY2:\n  text = unicode", []),
        ("def f():\n  import cPickle", ["cPickle"]),
    ],
)
def test_python2_idioms(read, code, idioms):
    assert [use.name for use in read(code).code.files["train.py"].python2_idioms] == idioms


def test_some_branch_of_a_try_import_is_required(read):
    code = "try:\n  from new import thing\nexcept ImportError:\n  from old.place import thing"
    (use,) = read(code).code.imports
    assert [each.name for each in (*use.alternatives, use)] == ["new.thing", "old.place.thing"]


def test_python2_is_named_and_still_read(read):
    old = (
        "try:\n\timport extra\nexcept ImportError, e:\n\tprint 'no', \\\n e\nprint tf.a(1), 0777\n"
    )
    project = read({"a.py": TF + old, "b.py": "import cPickle", "c.py": "print('x')"})
    assert project.code.python2 == ["a.py", "b.py"]
    assert (imports(project), attributes(project)) == ({"tensorflow"}, {"tf.a"})
    assert project.problems == ()


def test_bad_files_stop_nothing_else(read):
    project = read(
        {
            "a.py": "import yaml\ndef f(:\n",
            "b.py": bytes(range(256)),
            "c.ipynb": '{"cells": [{"outputs": [',
            "d.ipynb": "[]",
            "e.py": "x = 1\n" * 200_000,
            "f.py": "x = f()" + ".g()" * 5000,
            "good.py": TF,
        }
    )
    assert imports(project) == {"yaml", "tensorflow"}
    causes = " ".join(problem.cause for problem in project.problems)
    for name in ("a.py:2", "b.py", "c.ipynb", "d.ipynb", "e.py", "f.py"):
        assert name in causes


def test_damaged_code_always_parses():
    rng = random.Random(0)
    text = TF + "@a\ndef f(x):\n  try:\n    y = '''a'''\n  except E as e:\n    return [tf.a,\n 1]\n"
    for _ in range(300):
        letters = list(text)
        for _ in range(3):
            letters[rng.randrange(len(letters))] = rng.choice("\n\t\0 '\"\\():#é")
        damaged = "".join(letters)
        assert syntax.parse(damaged).text.count("\n") == damaged.count("\n")


@pytest.mark.parametrize(
    ("encoding", "first", "name"),
    [
        ("utf-8-sig", "", "café"),
        ("cp1252", "# coding: cp1252", "año"),
        ("gbk", "#coding=gbk", "喆"),
    ],
)
def test_source_is_decoded_as_python_decodes_it(read, encoding, first, name):
    source = f"{first}\n{TF}{name} = tf.a\n".replace("\n", "\r\n")
    project = read({"a.py": source.encode(encoding)})
    assert (project.code.names[-1].origin, project.problems) == ("a.py:3", ())


@pytest.mark.parametrize(
    "source", [TF.encode("utf-16"), b"\n\n\nx = '\xe9'", b"# coding: no\n", b"# coding: hex\n"]
)
def test_source_that_python_cannot_decode_is_named(read, source):
    [problem] = read({"a.py": source}).problems
    assert "Python cannot read" in problem.cause and "a.py" in problem.cause


def test_the_walk_stays_in_the_project(read, tmp_path, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "x.py").write_text("import wrong")
    (tmp_path / "out").symlink_to(outside)
    (tmp_path / "x.py").symlink_to(outside / "x.py")
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "self.py").symlink_to("self.py")
    os.mkfifo(tmp_path / "pipe.py")
    skipped = ("mine", "tf1", ".hidden", "node_modules", "build/lib", "a/site-packages")
    files = {f"{folder}/x.py": "import wrong" for folder in skipped}
    markers = {"mine/pyvenv.cfg": "", "tf1/conda-meta/history": ""}
    project = read({**files, **markers, "data/loader.py": TF, "env/game.py": "import gym"})
    assert (imports(project), project.problems) == ({"tensorflow", "gym"}, ())


def test_code_after_a_large_data_set_is_read(read):
    images = {f"work/class{x:02}/{y}.jpg": "" for x in range(22) for y in range(260)}
    assert imports(read({**images, "work/src/train.py": TF})) == {"tensorflow"}


@pytest.mark.parametrize(("limit", "folder"), [("MAX_ENTRIES", "a/b/"), ("MAX_DEPTH", "a/b/c/")])
def test_a_folder_past_a_limit_is_named(read, monkeypatch, limit, folder):
    monkeypatch.setattr(files_module, limit, 2)
    project = read({"a/near.py": TF, "a/b/c/far.py": "import gym"})
    assert imports(project) == {"tensorflow"}
    assert f"The folder {folder} " in project.problems[0].cause


def test_a_path_that_is_no_folder(tmp_path):
    with pytest.raises(BadInput, match="does not exist"):
        read_project(tmp_path / "gone")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_notebook(read, encoding):
    text = notebook(
        "try:\n  %tensorflow_version 1.x\nexcept Exception:\n  pass\n" + TF,
        "!pip install -q gym==0.17 \\\n  tqdm\n!echo it's (\nfiles = !ls\ntf.nn?\ncd data",
        "%%bash\npip install h5py\nimport wrong",
        "%%writefile x.txt\nimport wrong",
        '%%time\nx = (1\n % 2)\ns = """\n!pip install wrong\\\\"""\ntf.a',
        outputs=[{"text": ['"outputs": [ ] } \\', "é🙂"]}],
        language_info={"name": "python", "version": "3.6.9"},
    )
    project = read({"a.ipynb": text.encode(encoding)})
    (declared,) = project.declarations
    assert [item.text for item in declared.items] == [
        "tensorflow==1.*",
        "gym==0.17",
        "tqdm",
        "h5py",
    ]
    assert (declared.python, declared.is_hint) == ("==3.6.*", True)
    assert [(use.name, use.origin) for use in project.code.names] == [
        ("tensorflow", "a.ipynb:cell 1"),
        ("tensorflow.a", "a.ipynb:cell 5"),
    ]
    assert (imports(project), project.problems) == ({"tensorflow"}, ())


def test_notebooks_of_format_3_and_of_other_languages(read, tmp_path):
    old = {"worksheets": [{"cells": [{"cell_type": "code", "input": [TF]}]}], "nbformat": 3}
    other = notebook("import wrong", language_info={"name": "swift", "version": "5.1"})
    assert imports(read({"a.ipynb": json.dumps(old), "b.ipynb": other})) == {"tensorflow"}
    assert notebooks.read(tmp_path / "b.ipynb", "b.ipynb").declaration.python == ""


def test_import_names_are_never_guessed():
    assert import_names.distribution("sklearn.utils.shuffle") == "scikit-learn"
    assert import_names.distribution("google.cloud.storage.Client") == "google-cloud-storage"
    assert "opencv-contrib-python" in import_names.providers("cv2")
    assert [import_names.distribution(name) for name in ("google", "utils", "")] == [None] * 3
    assert not any(map(import_names.is_standard, import_names.table()))

"""Answers that come from the tables and the traceback, and fixes that suit their reader."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.diagnose import empty_environment, pretend, sample
from tfrecipes.envs.constraints import protect_pins
from tfrecipes.knowledge import names
from tfrecipes.tables.profiles import PROFILES
from tfrecipes.tools.diagnose import diagnose_text

COLAB = (
    "<ipython-input-1-ab> in <module>\n/usr/local/lib/python3.12/dist-packages/mine/a.py in f()\n"
)


def frame(module, python="3.9"):
    return f'  File "/e/lib/python{python}/site-packages/{module}.py", line 3, in <module>\n'


def lacks(module, name):
    return f"AttributeError: module '{module}' has no attribute '{name}'\n"


def first(log, **known):
    return diagnose_text(log, **known)[0]


@pytest.fixture
def env(tmp_path):
    return empty_environment(tmp_path / "my env")


@pytest.mark.parametrize(
    ("log", "kind", "releases", "advice"),
    [
        (lacks("tensorflow", "placeholder"), "tf1-code-on-tf2", "1.13 to 1.15", "compat.v1.place"),
        (
            lacks("tensorflow._api.v2.train", "AdamOptimizer"),
            "tf1-code-on-tf2",
            "1.13 to 1.15",
            "--tf 1.15",
        ),
        ("No module named 'keras.engine'", "keras-version-mismatch", "to 2.12", "--tf 2.12"),
        (lacks("keras.backend", "sum"), "keras-version-mismatch", "to 2.15", "TF_USE_LEGACY_KERAS"),
        (lacks("tensorflow.data", "AUTOTUNE"), "tensorflow-too-old", "2.4 and later", "--tf 2.22"),
        (lacks("tensorflow", "estimator"), "tensorflow-too-new", "to 2.15", "--tf 2.15"),
        (lacks("tensorflow", "mul"), "tensorflow-too-new", "before", "tf.multiply"),
    ],
)
def test_a_missing_name_gets_its_releases_and_a_way_to_them(log, kind, releases, advice):
    finding = first(log)
    assert (finding.kind, finding.check) == (kind, "")
    assert releases in finding.cause and advice in finding.fix


def test_a_name_that_no_release_had_gets_a_spelling_and_no_install():
    (finding,) = diagnose_text(lacks("tensorflow", "reduce_maen"))
    assert finding.kind == "unknown-name" and "tensorflow.reduce_mean" in finding.fix
    assert "install" not in finding.fix and "setup" not in finding.fix


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_no_name_of_1_15_is_called_unknown(data):
    members = sorted(names._views("tensorflow", "1.15", "")[0].members("tensorflow"))
    assert first(lacks("tensorflow", data.draw(st.sampled_from(members)))).kind != "unknown-name"


def test_the_python_in_the_paths_decides_between_older_and_newer():
    log = lacks("tensorflow.keras.layers", "CenterCrop")
    assert "later release" in first(frame("mine/a", "3.7") + log).cause


def test_a_companion_gets_the_version_for_the_environments_release(env):
    pretend(env, "tensorflow", "2.13.1")
    finding = first(sample("S31"), env=env)
    assert finding.kind == "companion-version-mismatch"
    assert f"'{env.path}/bin/python' -m pip install tensorflow-probability==0.21.0" in finding.fix


def test_addons_beside_keras_3_is_told_where_it_ended():
    log = frame("tensorflow_addons/utils/types", "3.11") + "No module named 'keras.src.engine'"
    assert "after 2.15" in first(log).fix


def test_a_hosted_notebook_gets_plain_pip():
    fix = first(COLAB + sample("R22")).fix
    assert '`%pip install "protobuf<3.21"`' in fix and "tfrecipes" not in fix
    assert "cannot install it" in first(COLAB + lacks("tensorflow", "contrib")).fix


def test_a_mac_is_not_sent_to_a_release_without_its_wheel():
    fix = first(lacks("tensorflow", "contrib"), machine=PROFILES["m1"]).fix
    assert "no wheel for Apple silicon" in fix


def test_a_fix_never_contradicts_what_the_environment_needs(env):
    pretend(env, "tensorflow", "2.15.0", "protobuf>=4.21,<5")
    fix = first(sample("R22"), env=env).fix
    assert "pip install" not in fix and "this environment needs protobuf" in fix


def test_a_pinned_environment_is_not_told_to_change_its_release(env):
    pretend(env, "tensorflow", "2.15.0")
    protect_pins(env)
    fix = first("No module named 'keras.engine'", env=env).fix
    assert "setup --tf 2.12" in fix and "pip install" not in fix


@pytest.mark.parametrize(
    ("version", "kind"),
    [("2.4.1", "numpy-120-symbolic-tensor"), ("2.8.0", "symbolic-tensor-in-numpy")],
)
def test_the_environments_versions_choose_between_candidates(cli, env, version, kind):
    log = "NotImplementedError: Cannot convert a symbolic Tensor (x:0) to a numpy array"
    assert len(diagnose_text(log)) == 2
    pretend(env, "tensorflow", version)
    pretend(env, "numpy", "1.21.0")
    found = cli("diagnose", "--env", env.path, "--json", stdin=log).json["findings"]
    assert [(each["kind"], each["check"]) for each in found] == [(kind, "")]


def test_a_missing_library_is_harmless_only_where_no_gpu_is_wanted():
    log = "Could not load dynamic library 'libcudart.so.10.1'; dlerror: no such file"
    assert first(log).severity == "harmless"
    finding = first(log, machine=PROFILES["linux-nvidia"])
    assert finding.kind == "cuda-library-missing" and "harmless" in finding.fix
    assert "CUDA 10.1 and cuDNN 7.6" in finding.cause


@pytest.mark.parametrize(
    "log",
    [
        "ERROR: these package versions have conflicting dependencies.\n"
        "    tensorflow 2.13.0 depends on numpy<=1.24.3 and >=1.22\n",
        "No solution found when resolving dependencies:\n"
        "Because tensorflow==2.13.0 depends on numpy>=1.22,<=1.24.3 and you require numpy==2.0",
    ],
)
def test_a_conflict_names_its_packages(log):
    cause = first(log).cause
    assert "TensorFlow 2.13.0 requires numpy" in cause and "<=1.24.3" in cause


def test_the_offered_releases_tell_which_python_it_is():
    log = "satisfies the requirement tensorflow==2.10.0 (from versions: 2.16.1, 2.17.0)"
    assert "no wheel for Python 3.12" in first(log).cause

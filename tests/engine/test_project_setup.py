"""`setup --project` from end to end. `nox -s projects` does the same for old releases."""

import subprocess

import pytest

from support.engine import make_wheel
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.user_changes import user_changes


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_plan_needs_no_index_and_shows_the_conflicts_that_the_tables_know(cli, tmp_path, home):
    folder = tmp_path / "my old model"
    folder.mkdir()
    (folder / "requirements.txt").write_text("tensorflow==2.6.0\nkeras==2.7.0\nwhat is this\n")
    (folder / "train.py").write_text("import yaml, tensorflow as tf\ndef f(): tf.Session()\n")
    closed = {"PIP_INDEX_URL": "http://127.0.0.1:9/simple", "PIP_RETRIES": "0"}
    done = cli("setup", folder, "--date", "2021-11", "--machine", "linux-cpu", "--json", env=closed)
    assert done.returncode == 0, done.stderr
    project = done.json["project"]
    assert (done.json["env"], project["date"]) == ("my-old-model", "2021-11-30")
    assert project["sources"] == ["requirements.txt"]
    assert "tensorflow==2.6.0 (requirements.txt:1)" in project["reasons"]["release"]
    assert [(x["kind"], x["package"]) for x in project["changes"]] == [
        ("moved", "keras"),
        ("added", "pyyaml"),
    ]
    notes = " ".join(project["notes"])
    assert "requirements.txt:3" in notes and "out of reach" in notes
    assert "lacks tensorflow.Session (train.py:2)" in notes
    missing = ["tensorflow.Session (train.py:2)"]
    assert project["files"] == [
        {"path": "train.py", "role": "main", "ready": False, "missing": missing}
    ]
    assert not (home / "envs").exists()


@pytest.mark.parametrize("flags", [("--date", "2020"), ("--prove", "true"), ("--force",)])
def test_project_flags_need_a_project(cli, flags):
    done = cli("setup", *flags)
    assert done.returncode == 2
    assert "are for a project" in done.stderr
    assert "Add --project DIR." in done.stderr


def test_a_project_that_does_not_exist_is_named(cli, tmp_path):
    done = cli("setup", "no-such-folder", cwd=tmp_path)
    assert done.returncode == 2
    assert f"The project {tmp_path / 'no-such-folder'} does not exist." in done.stderr


@pytest.mark.tensorflow
def test_only_a_proven_project_is_published(cli, shared_python, tmp_path, home):
    shared_python("3.7")
    folder, lock = tmp_path / "slope", tmp_path / "lock.txt"
    (folder / "src" / "slope").mkdir(parents=True)
    (folder / "setup.py").write_text(
        "import setuptools\n"
        "setuptools.setup(name='slope', version='0.3', install_requires=['tensorflow==2.4.1'])\n"
    )
    code = folder / "src" / "slope" / "__init__.py"
    code.write_text("import tqdm, not_on_any_index\nimport tensorflow as tf\ntf.keras.Model\n")
    flags = ("--project", folder, "--date", "2021-03-01", "--python", "3.7")

    failed = cli("setup", *flags)
    assert failed.returncode == 1 and "works" not in failed.stdout
    assert "not_on_any_index (src/slope/__init__.py:1) does not resolve" in failed.stderr
    assert "Nothing was installed" in failed.stderr and "==> install" not in failed.stderr
    assert "--add PACKAGE" in failed.stderr and "To resume" not in failed.stderr
    assert not (home / "envs" / "slope").exists()

    code.write_text(code.read_text().replace(", not_on_any_index", ""))
    before = files(folder)
    proof = "python -c 'import slope' && test -f setup.py"
    done = cli("setup", *flags, "--prove", proof, "--export", lock)
    assert done.returncode == 0, done.stderr
    assert "slope works with TensorFlow 2.4.1, on Python 3.7" in done.stdout
    assert "Added tqdm==4.58.0" in done.stderr and "tqdm==4.58.0" in lock.read_text()
    assert files(folder) == before

    prefix = Prefix((home / "envs" / "slope").resolve())
    assert not user_changes(prefix).describe()
    version = "import pkg_resources; print(pkg_resources.get_distribution('slope').version)"
    assert subprocess.check_output([prefix.python, "-c", version], text=True).strip() == "0.3"


@pytest.mark.tensorflow
def test_the_guilty_package_moves_and_force_rebuilds_nothing(cli, shared_python, tmp_path, home):
    shared_python("3.7")
    folder = tmp_path / "slope"
    make_wheel(folder / "wheels", "plots", "1.0", code="def draw(): pass")
    make_wheel(folder / "wheels", "plots", "2.0")
    make_wheel(folder / "wheels", "audio", "1.0", code="raise OSError('sndfile library not found')")
    (folder / "requirements.txt").write_text("-f wheels\ntensorflow==2.4.1\nplots\naudio\n")
    script = folder / "train.py"
    script.write_text("import audio, tensorflow as tf\nfrom plots import draw\n")
    flags = (folder, "--date", "2021-03-01", "--python", "3.7")

    failed = cli("setup", *flags, "--json")
    assert failed.returncode == 1
    assert "Moved plots to 1.0: Loading plots.draw failed" in failed.stderr
    assert "apt-get install libsndfile1" in failed.json["problems"][0]["fix"]
    assert failed.json["project"]["tried"] == []
    (built,) = (home / "store").glob("slope-*")

    forced = cli("setup", *flags, "--force")
    assert "slope is not ready. As you asked" in forced.stdout, forced.stderr
    assert forced.stderr.count("==> install") == 1
    assert (home / "envs" / "slope").resolve() == built

    script.write_text("import tensorflow as tf\nfrom plots import draw\n")
    done = cli("setup", *flags)
    assert "None of its code was run." in done.stdout and "works" not in done.stdout
    assert done.stdout.endswith("exec --env slope -- train.py\n")
    assert "error" not in (done.stdout + done.stderr).lower()


@pytest.mark.everyday
def test_doctor_checks_a_project_against_any_environment(cli, tensorflow_env, tmp_path):
    (tmp_path / "train.py").write_text("import numpy, tensorflow as tf\ntf.nn.relu\ntf.Session\n")
    done = cli("doctor", "--env", tensorflow_env("2.4.1", "3.7"), "--project", tmp_path, "--json")
    assert done.returncode == 1, done.stderr
    assert [each["name"] for each in done.json["project"]["unresolved"]] == ["tensorflow.Session"]

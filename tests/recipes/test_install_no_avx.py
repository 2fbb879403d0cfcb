"""install-no-avx: what it chooses and refuses, and one real install from conda-forge."""

import subprocess
from dataclasses import replace

import pytest

from support.engine import make_wheel
from tfrecipes.conda.locks import find_lock, read_lock
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.model import BadInput, CondaEnvironment
from tfrecipes.tables.profiles import PROFILES

XEON = PROFILES["xeon-x5670"]


@pytest.mark.parametrize(
    ("options", "tf", "python"),
    [
        ({}, "2.19.1", "3.11."),
        ({"tf": "2.15"}, "2.15.0", "3.11."),
        ({"python": "3.9"}, "2.18.0", "3.9."),
        ({"tf": "2.11"}, "2.11.1", "3.9."),
        ({"tf": "2.6"}, "2.6.0", "3.7."),
        ({"python": "3.7"}, "2.6.0", "3.7."),
    ],
)
def test_each_row_has_a_lock_of_that_release_and_of_all_that_it_fixes(options, tf, python):
    plan = catalogue().plan("install-no-avx", XEON, options)
    (install,) = (action for action in plan.actions() if isinstance(action, CondaEnvironment))
    locked = {p.name: p.version for p in read_lock(find_lock(install.lock)).packages}
    assert locked["tensorflow"] == tf and locked["python"].startswith(python)
    assert locked.keys() >= {*install.fixed, "pip"}


@pytest.mark.parametrize("options", [{"tf": "2.20"}, {"tf": "2.6", "python": "3.9"}])
def test_another_release_is_refused_with_the_choices(options):
    with pytest.raises(BadInput, match="has no build") as caught:
        catalogue().plan("install-no-avx", XEON, options)
    assert "--tf 2.11.1 (Python 3.9), or --tf 2.6.0" in caught.value.problems[0].fix


@pytest.mark.parametrize(
    ("machine", "cause", "fix"),
    [
        (PROFILES["m1"], "for Linux on x86_64", "doctor"),
        (replace(XEON, process_arch="32-bit"), "is 32-bit", "64-bit distribution"),
        (replace(XEON, glibc="2.12"), "has 2.12", "newer"),
        (replace(XEON, glibc=""), "another C library", "glibc-based"),
        (replace(XEON, cpu_features=frozenset({"ssse3"})), "SSE4.1", "build-old-cpu"),
    ],
)
def test_refusals(machine, cause, fix):
    (problem,) = catalogue().refusals("install-no-avx", machine, {})
    assert cause in problem.cause and fix in problem.fix


@pytest.mark.registry
@pytest.mark.needs("linux")
def test_requirements_that_would_move_its_numpy_are_refused_before_the_download(
    cli, tmp_path, home
):
    (tmp_path / "wanted.txt").write_text("numpy<2\n")
    done = cli("install-no-avx", "--requirements", tmp_path / "wanted.txt")
    assert done.returncode == 2 and "numpy==2." in done.stderr, done.stderr
    assert not (home / "cache/downloads").exists()


@pytest.mark.registry
@pytest.mark.tensorflow
def test_it_trains_needs_no_avx_and_keeps_its_build_from_pip(cli, tmp_path):
    make_wheel(tmp_path / "wheels", "mine", "1.0", requires=["tensorflow-cpu>=2", "numpy"])
    (tmp_path / "wanted.txt").write_text("--find-links wheels\r\nTensorFlow\r\nmine\r\n")
    done = cli("install-no-avx", "--requirements", "wanted.txt", "--json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.json["tensorflow"] == "2.19.1"
    python = done.json["python"]
    subprocess.run([python, "-c", "import mine"], check=True)

    audit = cli("audit", "--env", done.json["env"], "--cpu", "westmere", "--json")
    assert audit.json["ok"], audit.stdout

    def pip_installs(name, version):
        wheel = make_wheel(tmp_path / "later", name, version)
        command = [python, "-m", "pip", "install", "--no-index", "-f", wheel.parent]
        return subprocess.run([*command, f"{name}=={version}"]).returncode == 0

    assert not pip_installs("numpy", "1.26.5")
    assert not pip_installs("tensorflow_cpu", "2.19.1")
    assert pip_installs("other", "1.0")

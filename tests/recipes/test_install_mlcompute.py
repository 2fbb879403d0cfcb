"""The fork's steps, rehearsed by the real executor on a miniature of Apple's archive."""

import hashlib
import subprocess
from dataclasses import replace

import pytest

from support.mlcompute import INTEL_BIG_SUR, rehearse, serving, write_archive, write_wheel
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.model import BadInput, Smoke, StepFailed
from tfrecipes.system.storage import file_sha256
from tfrecipes.tables.profiles import PROFILES

BIG_SUR = PROFILES["m1-big-sur"]
#: What Apple's archive holds for Intel.
BUNDLED = {
    "numpy": "1.18.5",
    "grpcio": "1.33.2",
    "h5py": "2.10.0",
    "scipy": "1.5.4",
    "tensorflow_macos": "0.1a3",
    "tensorflow_addons_macos": "0.1a3",
}


@pytest.mark.parametrize(
    ("machine", "options", "cause", "fix"),
    [
        (PROFILES["linux-cpu"], {}, "needs a Mac", "doctor"),
        (PROFILES["m1"], {}, "only on macOS 11", "install-metal"),
        (replace(BIG_SUR, os_version="12.0"), {}, "only on macOS 11", "install-metal"),
        (PROFILES["high-sierra-cuda"], {}, "only on macOS 11", "install-cpu"),
        (replace(BIG_SUR, process_arch="x86_64"), {}, "Rosetta", "arch -arm64"),
        (BIG_SUR, {"python": "3.9"}, "only for Python 3.8", "Drop --python"),
        (BIG_SUR, {"tf": "2.5"}, "is TensorFlow 2.4", "Drop --tf"),
    ],
)
def test_refusals(machine, options, cause, fix):
    (problem,) = catalogue().refusals("install-mlcompute", machine, options)
    assert cause in problem.cause
    assert fix in problem.fix


def test_a_malformed_checksum_is_bad_input():
    with pytest.raises(BadInput, match="not a checksum"):
        catalogue().plan("install-mlcompute", BIG_SUR, {"sha256": "abc"})


@pytest.mark.parametrize(("device", "run"), [("gpu", ["gpu"]), ("all", ["cpu", "gpu", "any"])])
def test_devices(device, run):
    plan = catalogue().plan("install-mlcompute", BIG_SUR, {"device": device})
    assert [action.device for action in plan.actions() if isinstance(action, Smoke)] == run


@pytest.fixture
def release(tmp_path):
    """A folder with the archive. Each miniature wheel's module names the folder that held it."""

    def publish(mark="first"):
        wheels = {
            arch: [
                write_wheel(
                    tmp_path / arch, name, version, {f"{name}.py": f"print({arch!r}, {mark!r})"}
                )
                for name, version in BUNDLED.items()
            ]
            for arch in ("arm64", "x86_64")
        }
        return write_archive(tmp_path / "served", wheels)

    return publish


@pytest.fixture
def lock(tmp_path, monkeypatch, shared_python):
    """Stands for the real lock, whose hashes are of Mac wheels. Its numpy must be passed over."""
    shared_python("3.8")
    wheel = write_wheel(tmp_path / "index", "tensorflow_datasets", "4.2.0", {"tfds.py": ""})
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheel.parent))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    file = tmp_path / "lock.txt"
    file.write_text(
        f"numpy==1.18.5 --hash=sha256:{hashlib.sha256(b'its source').hexdigest()}\n"
        f"tensorflow-datasets==4.2.0 --hash=sha256:{file_sha256(wheel)}\n"
    )
    return file


def test_it_installs_this_macs_wheels_and_publishes_nothing_that_cannot_train(release, lock, home):
    archive = release()
    with serving(archive.parent) as url, pytest.raises(StepFailed) as caught:
        rehearse(INTEL_BIG_SUR, url, lock)
    assert caught.value.step == "smoke"
    assert not (home / "envs" / "tf2.4-py3.8-mlcompute").exists()

    record, notes = rehearse(INTEL_BIG_SUR, url, lock, step="install")  # The server has gone.
    assert record["hashes"][archive.name] == file_sha256(archive)
    assert notes == []
    prefix = Prefix(home / record["prefix"])
    wanted = {name.replace("_", "-"): version for name, version in BUNDLED.items()}
    assert prefix.packages().items() >= {**wanted, "tensorflow-datasets": "4.2.0"}.items()
    assert prefix.python_version == "3.8"
    said = subprocess.check_output([prefix.python, "-c", "import tensorflow_macos"], text=True)
    assert said == "x86_64 first\n"


def test_the_first_checksum_is_recorded_told_and_enforced(release, lock, home):
    archive = release()
    first = file_sha256(archive)
    with serving(archive.parent) as url:
        _, notes = rehearse(INTEL_BIG_SUR, url, lock, step="download")
        assert f"Recorded sha256 {first}" in notes[0]

        (home / "cache" / "downloads" / first / archive.name).unlink()
        second = file_sha256(release("changed"))
        with pytest.raises(StepFailed, match=f"sha256 {second}, expected {first}"):
            rehearse(INTEL_BIG_SUR, url, lock, step="download")

        record, _ = rehearse(INTEL_BIG_SUR, url, lock, step="download", sha256=second.upper())
        assert record["hashes"][archive.name] == second


def test_a_wrong_checksum_unpacks_nothing(release, lock, home):
    with serving(release().parent) as url, pytest.raises(StepFailed, match="wrong checksum"):
        rehearse(INTEL_BIG_SUR, url, lock, step="download", sha256="0" * 64)
    assert not list(home.rglob("*.whl"))

"""Files that a release wrote open whole. Those in `data/format-1` are never regenerated."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from tfrecipes.engine import bundle_manifest as bundles
from tfrecipes.envs import variables
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.records import Record

STORED = Path(__file__).parent / "data" / "format-1"


def stored(name):
    content = json.loads((STORED / name).read_text())
    assert content.pop("format") == 1
    return content


@pytest.fixture
def environment(home):
    return Prefix(stored_environment(home))


def test_an_environment_keeps_its_record_and_is_listed(cli, environment):
    assert stored("tfrecipes.json").items() <= asdict(Record.read(environment.path)).items()
    (listed,) = cli("envs", "--json").json["environments"]
    assert {"name": "old", "tensorflow": "2.4.1", "recipe": "install-cpu"}.items() <= listed.items()


def test_one_tasks_variables_are_undone_and_the_others_stay(cli, environment):
    done = cli("tune", "--undo", "--env", "old", "--json")
    assert done.json["removed"] == {"old": {"TF_NUM_INTRAOP_THREADS": "1"}}
    assert variables.persisted(environment) == {
        "enable-xla": {"TF_XLA_FLAGS": "--tf_xla_auto_jit=2"}
    }


def test_a_machine_file_loses_nothing(cli):
    machine = cli("doctor", "--machine", STORED / "machine.json", "--json").json["machine"]
    assert stored("machine.json")["machine"].items() <= machine.items()


def test_an_exported_lock_still_chooses_its_release_and_python(cli):
    done = cli("setup", "--machine", "linux-cpu", "--lock", STORED / "lock.txt", "--json")
    assert (done.json["recipe"], done.json["env"]) == ("install-cpu", "tf2.4-py3.7")


def test_a_bundles_manifest_still_vouches_for_its_files():
    manifest = bundles.read_manifest(STORED)
    assert stored("bundle.json").items() <= asdict(manifest).items()
    bundles.verify(STORED, manifest)


def stored_environment(home):
    """Put the environment `old` in a home, as the first release stored it. It cannot run."""
    path = home / "store" / "old-0a1b2c3d"
    site = path / "lib" / "python3.7" / "site-packages"
    site.mkdir(parents=True)
    (path / "bin").mkdir()
    (path / "bin" / "python").touch()
    shutil.copy(STORED / "tfrecipes.json", path)
    shutil.copy(STORED / "tfrecipes-variables.pth", site)
    (home / "envs").mkdir()
    (home / "envs" / "old").symlink_to(path)
    return path

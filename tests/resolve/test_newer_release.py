"""A release that is newer than the table, with the real uv on an index of tiny wheels."""

import sys
from pathlib import Path

import pytest

from support.engine import make_wheel, serving
from support.releases import tensorflows
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.tables import releases

pytestmark = pytest.mark.needs("linux")


def test_the_index_decides_whether_a_newer_release_exists(cli, home, shared_python, tmp_path):
    pythons = releases.pythons("2.99")
    running = "{}.{}".format(*sys.version_info)
    python = running if running in pythons else "3.12"
    shared_python(python)
    (tmp_path / "index").mkdir()
    with serving(tmp_path / "index") as index:
        make_wheel(index.folder, "tensorflow", "2.99.0")
        make_wheel(index.folder, "keras", "3.15.1")
        missing, found = (
            cli(
                "install-cpu.install", "--tf", tf, "--python", python, "--json", env=index.variables
            )
            for tf in ("2.98", "2.99")
        )
    assert missing.returncode == 2 and "2.98.0" in missing.stderr
    assert not list(home.glob("envs/tf2.98*"))
    assert found.returncode == 0, found.stderr
    assert "untested" in found.stdout
    assert tensorflows(Prefix(Path(found.json["prefix"])).packages()) == {"tensorflow": "2.99.0"}

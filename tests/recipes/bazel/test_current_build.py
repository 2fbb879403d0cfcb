"""`build-old-cpu` on the miniature in the form of 2.20, with Bazel 7 and clang 18."""

import json
import subprocess
from pathlib import Path

import pytest

from support import bazel as support
from support.program import run_cli
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.model import Values
from tfrecipes.model.bazel import Compile
from tfrecipes.tables import eras
from tfrecipes.tables.profiles import PROFILES

pytestmark = [pytest.mark.bazel, pytest.mark.registry, pytest.mark.needs("linux", "git", "patch")]
REPORT = "import json, tensorflow as t; print(json.dumps([t.sum_of_squares(10), t.build_info()]))"


@pytest.mark.needs("qemu-x86_64", "bwrap")
def test_source_becomes_a_wheel_that_runs_as_westmere_on_remote_workers_too(
    cli, tools, tmp_path, home
):
    source = support.current_miniature(tmp_path / "source")
    bazel = support.new_bazel(tools, "7.4.1")
    assert cli(*support.miniature_build(bazel, "compiler", source)).returncode == 0
    work = home / "work/build-old-cpu-tf2.20-py3.11"
    with support.remote_service(tools, tmp_path / "storage", [work / "compiler"]) as url:
        arguments = support.miniature_build(bazel, "install", source)
        done = cli(*arguments, "--remote-executor", url, "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    record = done.json
    assert record["build"]["bazel"] == "7.4.1"
    assert record["build"]["actions"]["remote"] >= 4
    assert Path(record["wheel"]).name == "tensorflow-2.20.0-cp311-cp311-linux_x86_64.whl"
    assert "Unanswered" not in Path(record["log"]).read_text()
    emulated = ["qemu-x86_64", "-cpu", "Westmere", record["python"], "-c", REPORT]
    total, info = json.loads(subprocess.check_output(emulated))
    assert (total, info["features"].split()) == (385, ["sse4_2"])
    assert "Clang 18.1.8" in info["compiler"]
    assert run_cli("audit", record["wheel"], "--cpu", "westmere", "--json").json["ok"]


@pytest.mark.parametrize(
    ("version", "majors"), [("4.2.2", "34"), ("5.4.1", "5"), ("6.5.0", "6"), ("7.4.1", "7")]
)
def test_a_bazel_of_each_era_knows_every_flag(version, majors, tools, tmp_path):
    binary = support.new_bazel(tools, version)
    startup, build = (
        support.flags_known_to(binary, topic, tmp_path) for topic in ("startup_options", "build")
    )
    rows = [row for row in eras.buildable().values() if row.bazel[0] in majors]
    assert rows
    for row in rows:
        for options in ({}, {"remote_cache": "cache:1", "remote_executor": "workers:1"}):
            plan = catalogue().plan(
                "build-old-cpu", PROFILES["xeon-x5670"], {**options, "tf": row.version}
            )
            (action,) = (each for each in plan.actions() if isinstance(each, Compile))
            for words, known in ((action.workspace.bazel[1:], startup), (action.flags, build)):
                assert {Values({}).text(word).partition("=")[0] for word in words} - known == set()

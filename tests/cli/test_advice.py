"""Advice names the program as the user typed it, and nothing else changes."""

import json
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from support.program import PROGRAM, ROOT, variables
from tfrecipes.cli.advice import as_typed
from tfrecipes.cli.command import Result, table
from tfrecipes.cli.findings import finding_lines
from tfrecipes.cli.output import Display, conclude
from tfrecipes.tools.diagnose import diagnose_text

RUN = {"TFRECIPES_PROGRAM": "./run"}


@pytest.mark.parametrize(
    "text",
    [
        "Run `{} clean`, or `{} build-m1.grpcio`.",
        "To remove it: {} clean --env /home/my tfrecipes setup",
        "{} setup --env a && {} install-cpu --env b",
        "Next:\n  {} lock mine",
        "/opt/tfrecipes setup holds files that tfrecipes did not put there.",
        "error: tfrecipes did not make it.",
        "--model cannot be 'tfrecipes setup'.",
        "log: tfrecipes setup/last.log",
    ],
)
def test_only_commands_are_renamed(monkeypatch, text):
    monkeypatch.setenv("TFRECIPES_PROGRAM", "./run")
    assert as_typed(text.replace("{}", "tfrecipes")) == text.replace("{}", "./run")


@pytest.mark.parametrize(
    "line",
    [
        "doctor --machine xeon-x5670",
        "install-cpu --machine xeon-x5670",
        "build-m1 --machine m1",
        "setup --machine pdp-11",
    ],
)
def test_results_notes_and_fixes_name_the_launcher(cli, line):
    for flags in ([], ["--json"]):
        done = cli(*line.split(), *flags, env=RUN)
        said = done.stdout + done.stderr
        assert "./run " in said or (flags and line.startswith("doctor"))
        assert "`tfrecipes " not in said
        assert ": tfrecipes " not in said


def test_invoke_is_named_too(cli):
    done = cli("setup", "--machine", "pdp-11", program=(sys.executable, "-m", "invoke"), cwd=ROOT)
    assert "`invoke doctor --json`" in done.stderr


@pytest.mark.parametrize("check", ["", "Look again."])
@pytest.mark.parametrize("as_json", [False, True])
def test_a_quoted_log_stays_as_it_was(monkeypatch, capsys, check, as_json):
    monkeypatch.setenv("TFRECIPES_PROGRAM", "./run")
    (finding,) = diagnose_text("TypeError: Descriptors cannot be created directly.")
    finding = replace(finding, evidence="after `tfrecipes setup`", check=check)
    result = Result({"findings": [finding.as_finding()]}, finding_lines([finding]))
    conclude(lambda _: result, Display(json=as_json), "")
    shown = capsys.readouterr().out
    assert "after `tfrecipes setup`" in shown
    assert "`./run doctor" in shown


def test_the_repair_that_envs_prints_runs_as_printed(cli, home, tmp_path):
    for name in ("one", "two"):  # Each has lost its Python.
        path = home / "store" / f"{name}-0a1b2c3d"
        (path / "lib/python3.7/site-packages").mkdir(parents=True)
        shutil.copy(ROOT / "tests/compatibility/data/format-1/tfrecipes.json", path)
        (home / "envs").mkdir(exist_ok=True)
        (home / "envs" / name).symlink_to(path)
    launcher = tmp_path / "my run"
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join(PROGRAM)} "$@" --machine linux-cpu\n')
    launcher.chmod(0o755)
    env = {"TFRECIPES_PROGRAM": launcher}
    repair = cli("envs", env=env).stdout.splitlines()[-1]
    assert cli("envs", "--json", env=env).json["repair"] == repair
    argv, bare = ["/bin/sh", "-c", repair], variables({"PATH": tmp_path})
    done = subprocess.run(argv, env=bare, capture_output=True, text=True)
    assert done.stdout.count("Plan of install-cpu") == 2, done.stderr


@pytest.mark.parametrize("as_json", [False, True])
def test_a_table_is_redacted(capsys, as_json):
    rows = [["https://me:secret@example.invalid/simple"]]
    conclude(lambda _: Result({"rows": rows}, table(["Index"], rows)), Display(json=as_json), "")
    shown = capsys.readouterr().out
    assert "example.invalid" in (json.loads(shown)["rows"][0][0] if as_json else shown)
    assert "secret" not in shown

"""`tune` from the command line, on a model that sleeps, crashes or hangs by its variables."""

import re
import signal
import textwrap
import time

import pytest

from support.diagnose import empty_environment
from support.program import start_cli
from support.speed import OLD, survey, write
from tfrecipes.envs import variables
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tables.profiles import PROFILES
from tfrecipes.tools.bench.runner import Runner, Sample
from tfrecipes.tools.bench.settings import AUTO_JIT, INTER_OP, INTRA_OP, POOL, Workload
from tfrecipes.tools.bench.tune import task

#: `start` runs first, and sets the learning `rate` and the `pause` in each step.
MODEL = """
import os, sys, time
import numpy as np, tensorflow as tf

timing = sys.modules["tfrecipes_payloads.timing"]
timing.SECONDS, timing.EPOCH_SECONDS = 0.1, 0.1  # Short epochs show a sleep as well as long ones.
rate, pause = 0.1, 0
{start}

class Slow(tf.keras.Sequential):
    def train_step(self, data):
        tf.numpy_function(lambda: time.sleep(pause), [], [])
        return super().train_step(data)

def make():
    model = Slow([tf.keras.layers.Dense(1, kernel_initializer="zeros", input_shape=(1,))])
    model.compile(tf.keras.optimizers.SGD(rate), "mse")
    return model, np.ones((32, 1)), np.full(32, 2.0)
"""
BY_VARIABLES = f"""
if {INTER_OP!r} in os.environ:
    rate = 0.0 if {INTRA_OP!r} in os.environ else float("nan")
elif {INTRA_OP!r} in os.environ:
    os.kill(os.getpid(), 9)
if "auto_jit" in os.environ.get("TF_XLA_FLAGS", ""):
    time.sleep(1000)
pause = 0.005 if {POOL!r} in os.environ else 0.05
"""


def model(folder, start):
    return f"{write(folder / 'net.py', MODEL.format(start=textwrap.dedent(start)))}:make"


@pytest.fixture
def timed(monkeypatch, tmp_path):
    """Tune empty environments, whose steps take as many milliseconds as a function says."""

    def tune(milliseconds, environments=1, **flags):
        def sample(runner, settings, steps, **limits):
            return Sample(milliseconds(runner.prefix, settings), 0.001)

        monkeypatch.setattr(Runner, "survey", lambda *args, **keywords: survey())
        monkeypatch.setattr(Runner, "sample", sample)
        prefixes = [empty_environment(tmp_path / f"env{n}") for n in range(environments)]
        machine, ctx = PROFILES["linux-cpu"], WorkContext(log=tmp_path / "log")
        return prefixes, task.tune(prefixes, Workload("mlp"), machine, budget=99, ctx=ctx, **flags)

    return tune


def test_the_winner_is_confirmed_applied_and_undone(cli, tensorflow_copy, tmp_path):
    prefix = Prefix(tensorflow_copy(*OLD))
    variables.persist(prefix, "enable-xla", {"TF_XLA_FLAGS": AUTO_JIT})

    flags = ("--env", prefix.path, "--model", model(tmp_path, BY_VARIABLES), "--budget", 900)
    done = cli("tune", *flags, "--apply", "--force", "--json", env={INTRA_OP: "1"})

    assert done.returncode == 0, done.stderr
    found = done.json
    assert found["settings"]["env"] == {POOL: "1"}
    assert found["speedup_interval"][0] > 1 and found["baseline_ms"] > found["best_ms"]
    searched = {ms for candidate in found["candidates"] for ms in candidate["samples"]}
    assert not searched & {ms for result in found["results"] for ms in result["samples"]}
    reasons = " ".join(candidate["rejected"] or "" for candidate in found["candidates"])
    for reason in ("was killed", "did not finish in time", "loss is nan", "loss is 4"):
        assert reason in reasons
    assert f"Your shell sets {INTRA_OP}" in " ".join(found["summary"])
    applied = {POOL: "1", "TF_XLA_FLAGS": "--tf_xla_auto_jit=0"}
    assert variables.persisted(prefix)["tune"] == applied

    assert cli("tune", "--env", prefix.path, "--undo").returncode == 0
    assert list(variables.persisted(prefix)) == ["enable-xla"]


def test_apply_leaves_out_a_thread_limit(timed):
    def milliseconds(prefix, settings):
        return 1 if settings.env == ((INTRA_OP, "1"),) else 20

    [prefix], report = timed(milliseconds, apply=True)
    assert list(report.data["left_out"]) == list(report.data["settings"]["env"]) == [INTRA_OP]
    assert not variables.persisted(prefix)


def test_a_failing_model_shows_its_own_error_and_nothing_changes(cli, tensorflow_copy, tmp_path):
    prefix = Prefix(tensorflow_copy(*OLD))
    variables.persist(prefix, "tune", {"A": "1"})
    file = write(tmp_path / "train.py", "rate = 0\nprint(1 / rate)\n")
    done = cli("tune", "--env", prefix.path, "--model", f"{file}:make", "--apply")
    assert done.returncode == 1
    assert 'train.py", line 2' in done.stderr and "ZeroDivisionError" in done.stderr
    assert "runpy" not in done.stderr and "tfrecipes_payloads" not in done.stderr
    assert variables.persisted(prefix) == {"tune": {"A": "1"}}


def test_ctrl_c_keeps_the_results_so_far_and_applies_nothing(
    tensorflow_copy, tmp_path, tmp_path_factory
):
    prefix, page, runs = (
        Prefix(tensorflow_copy(*OLD)),
        tmp_path / "report.html",
        tmp_path_factory.mktemp("log") / "runs",
    )
    stalling = model(
        tmp_path,
        f"""
        with open({str(runs)!r}, "a") as runs:
            runs.write(".")
        if os.path.getsize(runs.name) >= 4:
            time.sleep(1000)
        """,
    )
    runs.touch()
    with start_cli(
        "tune", "--env", prefix.path, "--model", stalling, "--apply", "--report", page
    ) as run:
        while runs.stat().st_size < 4 and run.poll() is None:
            time.sleep(0.05)
        run.send_signal(signal.SIGINT)
        output = run.stdout.read()
    assert run.returncode == 130, output
    assert re.search(r"^ *[\d.,]+ +\d +defaults$", output, re.M), output
    assert "Nothing was applied" in output and "Interrupted" in page.read_text("utf-8")
    assert not variables.persisted(prefix)


def test_a_budget_that_is_too_small_is_named(cli, tensorflow_env):
    done = cli("tune", "--env", tensorflow_env(*OLD), "--budget", "0.01")
    assert (done.returncode, "Raise --budget" in done.stderr) == (2, True)


def test_the_faster_of_two_environments_is_named(timed):
    _, report = timed(lambda prefix, settings: 5 if prefix.path.name == "env1" else 30, 2)
    slow, quick = (each["env"] for each in report.data["environments"])
    assert report.data["fastest"] == report.data["env"] == quick != slow

"""`exec` passes a command's input, output, signals and status through."""

import json
import signal

import pytest

from support.diagnose import empty_environment, pretend
from support.program import start_cli
from support.speed import write
from tfrecipes.machines.lookup import machine_for
from tfrecipes.system.home import folder
from tfrecipes.system.storage import key_of
from tfrecipes.tables import releases
from tfrecipes.tools.bench.settings import INTRA_OP


@pytest.fixture
def env(tmp_path):
    prefix = empty_environment(tmp_path / "my env")
    pretend(prefix, "tensorflow", "2.15.0")
    return prefix


@pytest.mark.parametrize("dashes", [["--"], [], ["--", "python", "-u"]])
def test_arguments_input_output_and_status_pass_through(cli, env, tmp_path, dashes):
    code = (
        "import sys; print(sys.prefix, sys.argv[1:], input()); print('e', file=sys.stderr); exit(7)"
    )
    words = ["--help", "a $b", "--", "", "--json", "setup"]
    script = write(tmp_path / "it's.py", code)
    done = cli("exec", "--env", env.path, *dashes, script, *words, stdin="typed\n")
    assert (done.returncode, done.stdout, done.stderr) == (7, f"{env.path} {words} typed\n", "e\n")


def tuned_by_the_last_release(script, env):
    """Store settings as `tune --script` did. The file's name is part of that format."""
    machine = machine_for("")
    release = {name: env.packages().get(name) for name in (*releases.OF_ONE_RELEASE, "keras")}
    hardware = (machine.cpu, machine.cpu_brand, machine.cores, [gpu.name for gpu in machine.gpus])
    settings = {
        "env": {INTRA_OP: "1", "TF_XLA_FLAGS": "--tf_xla_auto_jit=2"},
        "compile": {"steps_per_execution": 128, "jit_compile": True},
        "precision": None,
        "device": None,
        "fit": {"slice_arrays": 1},
    }
    file = folder("tuned") / f"{key_of(str(script.resolve()), release, hardware)}.json"
    file.write_text(json.dumps({"format": 1, "script": str(script), "settings": settings}))


SHOWS_ITS_START = f"""
import os, sys
variables = map(os.getenv, ({INTRA_OP!r}, "TF_XLA_FLAGS", "PYTHONPATH"))
print(*variables, sys.own, "tfrecipes_payloads.fast" in sys.modules)
"""


@pytest.fixture
def run(cli, env):
    write(env.site_packages / "sitecustomize.py", "import sys; sys.own = 'ran'")
    return lambda *words: cli("exec", "--env", env.path, *words, env={"PYTHONPATH": "/mine"})


def test_only_the_flags_change_how_python_starts(run, tmp_path):
    script = write(tmp_path / "a.py", SHOWS_ITS_START)
    assert run("--", script).stdout == "None None /mine ran False\n"
    assert run("--threads", 3, "--", script).stdout == "3 None /mine ran False\n"
    done = run("--fast", "--", script)
    assert done.stdout == "None None /mine ran True\n"
    assert "no training was sped up" in done.stderr


def test_a_script_that_was_tuned_runs_fast_with_its_variables_but_not_xlas(run, env, tmp_path):
    script, other = (write(tmp_path / name, SHOWS_ITS_START) for name in ("a.py", "b.py"))
    tuned_by_the_last_release(script, env)

    done = run("--", script)

    assert done.stdout == "1 None /mine ran True\n"
    assert f"it gets --fast, {INTRA_OP}=1." in done.stderr
    assert run("--", other).stdout == "None None /mine ran False\n"
    pretend(env, "keras", "3.0.0")
    assert run("--", script).stdout == "None None /mine ran False\n"


def test_undo_forgets_scripts_settings_and_says_so(cli, env, tmp_path):
    one, other = (write(tmp_path / name, "") for name in ("a.py", "b.py"))
    for script in (one, other):
        tuned_by_the_last_release(script, env)

    def undone(*flags):
        return cli("tune", "--undo", "--env", env.path, *flags).stdout.split(": ")[1].strip()

    assert undone("--script", one) == "the settings for a.py."
    assert undone() == "the settings for b.py."
    assert undone() == "nothing."


@pytest.mark.parametrize("handled", [True, False])
def test_a_signal_reaches_the_command(env, tmp_path, handled):
    code = f"""
        import signal, time
        if {handled}:
            signal.signal(signal.SIGTERM, lambda *_: exit(5))
        print("ready", flush=True)
        time.sleep(100)
    """
    with start_cli("exec", "--env", env.path, "--", write(tmp_path / "a.py", code)) as run:
        assert run.stdout.readline() == "ready\n"
        run.send_signal(signal.SIGTERM)
        assert run.wait(30) == (5 if handled else -signal.SIGTERM)


def test_a_failure_is_diagnosed(cli, env, tmp_path):
    code = "raise AttributeError(\"module 'tensorflow' has no attribute 'contrib'\")"
    done = cli("exec", "--env", env.path, write(tmp_path / "a.py", code))
    assert done.returncode == 1 and "error: tf1-code-on-tf2" in done.stderr


@pytest.mark.parametrize(
    ("words", "why"),
    [
        ([], "nothing to run"),
        (["--", "a.py"], "no file"),
        (["absent"], "no program"),
        (["--threads", "-1", "a.py"], "1 or more"),
    ],
)
def test_what_cannot_run_is_bad_input(cli, env, words, why):
    done = cli("exec", "--env", env.path, *words)
    assert (done.returncode, why in done.stderr) == (2, True)

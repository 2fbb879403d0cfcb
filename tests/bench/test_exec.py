"""`exec` passes a command's input, output, signals and status through."""

import signal

import pytest

from support.diagnose import empty_environment, pretend
from support.program import start_cli
from support.speed import write
from tfrecipes.bench.settings import INTRA_OP, Settings
from tfrecipes.bench.tune import stored
from tfrecipes.machines.lookup import machine_for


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


def test_stored_settings_apply_to_that_script_and_release_alone(cli, env, tmp_path):
    code = f"import os, sys; print(os.getenv({INTRA_OP!r}), os.getenv('PYTHONPATH'), sys.own)"
    write(env.site_packages / "sitecustomize.py", "import sys; sys.own = 'ran'")
    script, other = (write(tmp_path / name, code) for name in ("a.py", "b.py"))
    stored.store(script, env, machine_for(""), Settings(env=((INTRA_OP, "1"),)))

    def run(file):
        return cli("exec", "--env", env.path, "--", file, env={"PYTHONPATH": "/mine"})

    done = run(script)
    assert done.stdout == "1 /mine ran\n"
    assert done.stderr.strip() == f"Using the settings that tune found: {INTRA_OP}=1."
    assert run(other).stdout == "None /mine ran\n"
    pretend(env, "keras", "3.0.0")
    assert run(script).stdout == "None /mine ran\n"


def test_undo_forgets_a_scripts_settings_and_says_so(cli, env, tmp_path):
    script = write(tmp_path / "train.py", "")
    stored.store(script, env, machine_for(""), Settings(env=((INTRA_OP, "1"),)))
    said = [cli("tune", "--undo", "--env", env.path, "--script", script).stdout for _ in range(2)]
    assert "the settings for train.py" in said[0] and "nothing" not in said[0]
    assert "nothing" in said[1]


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
    [([], "nothing to run"), (["--", "a.py"], "no file"), (["absent"], "no program")],
)
def test_what_cannot_run_is_bad_input(cli, env, words, why):
    done = cli("exec", "--env", env.path, *words)
    assert (done.returncode, why in done.stderr) == (2, True)

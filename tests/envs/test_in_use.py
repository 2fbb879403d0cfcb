"""An environment in which a command is running is left alone."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.diagnose import empty_environment
from support.engine import eventually, make_wheel
from support.program import start_cli
from tfrecipes.envs import cleanup, environments, in_use, installer
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.model import BadInput
from tfrecipes.system.work_context import QUIET

WAITS = """
import os, sys, time
print("started", flush=True)
while not os.path.exists(sys.argv[1]):
    time.sleep(0.02)
import alpha
print(alpha.VERSION)
"""


@pytest.fixture
def running(tmp_path):
    """A script runs during the block, and then must still find alpha 1.0."""

    @contextmanager
    def run(env):
        end = tmp_path / f"end-{os.urandom(4).hex()}"
        child = start_cli("exec", "--env", env, "--", "python", "-c", WAITS, end)
        try:
            assert child.stdout.readline() == "started\n"
            yield child
        finally:
            end.touch()
            output = child.communicate()[0]
        assert output == "1.0\n"

    return run


@pytest.mark.slow
@pytest.mark.parametrize("tool_is_killed", [False, True])
def test_a_rebuild_and_clean_keep_it_until_the_script_ends(cli, small, running, tool_is_killed):
    old = Path(small.setup("--env", "main")["prefix"]).resolve()
    with running("main") as child:
        if tool_is_killed:
            child.kill()
            child.wait()
        refused = cli("clean", "main")
        assert (refused.returncode, "main is in use" in refused.stderr) == (2, True)
        assert environments.find("main").path == old

        assert in_use.RUNNING in small.setup("--env", "main", alpha="2.0")["notes"][-1]
        assert f"Kept replaced environment {old}: {in_use.RUNNING}" in cli("clean").stdout
        assert cli("clean", old.name).returncode == 2
    eventually(lambda: not in_use.is_running(old))
    assert cli("clean").returncode == 0
    assert not old.exists()


@pytest.mark.slow
def test_a_virtualenv_is_not_refilled_under_a_script(small, running, shared_python, tmp_path):
    venv = tmp_path / "venv"
    installer.create_virtualenv(shared_python("3.9"), venv, QUIET)
    small.setup("--env", venv)
    with running(venv):
        small.setup("--env", venv)  # Proving it again changes nothing.
        assert in_use.RUNNING in small.setup("--env", venv, alpha="2.0", status=2)["error"]
    small.setup("--env", venv, alpha="2.0")
    assert Prefix(venv).packages()["alpha"] == "2.0"


#: A build backend that needs nothing installed.
COPIES_ITS_WHEEL = """
import glob, os, shutil
def build_wheel(folder, *_, **__):
    return os.path.basename(shutil.copy(glob.glob("*.whl")[0], folder))
"""


@pytest.mark.slow
def test_a_local_package_is_not_reinstalled_under_a_script(small, running, tmp_path):
    own, listed = tmp_path / "own", tmp_path / "requirements.txt"
    make_wheel(own, "own", "1.0")
    (own / "backend.py").write_text(COPIES_ITS_WHEEL)
    (own / "pyproject.toml").write_text(
        '[project]\nname = "own"\nversion = "1.0"\n'
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    listed.write_text(f"own @ {own.as_uri()}\n")
    flags = ("--env", "main", "--requirements", listed)
    small.setup(*flags)
    with running("main"):
        assert "replaced" in small.setup(*flags)
    assert "replaced" not in small.setup(*flags)


@pytest.mark.slow
def test_an_unfinished_environment_is_not_discarded_under_a_script(cli, small, running):
    flags = ("--env", "main", "--lock", small.lock(), "--json")
    unfinished = cli("small.install", *flags, env=small.index.variables).json["prefix"]
    with running(unfinished):
        small.setup("--env", "main", alpha="2.0")


@pytest.mark.slow
def test_a_script_that_starts_after_clean_has_made_its_list_is_safe(small, running, tmp_path):
    small.setup("--env", "main")
    items = cleanup.environment_items("main")
    with running("main"), pytest.raises(BadInput, match=in_use.RUNNING):
        cleanup.remove(items, tmp_path / "kept")
    assert environments.find("main").exists


def test_no_command_starts_in_an_environment_that_is_being_changed(cli, tmp_path):
    prefix = empty_environment(tmp_path / "env")
    with in_use.changing(prefix):
        done = cli("exec", "--env", prefix.path, "--", "python", "-V")
    assert (done.returncode, "Another run is changing" in done.stderr) == (2, True)


def test_exec_writes_neither_to_the_environment_nor_to_the_home(cli, home, tmp_path):
    prefix = empty_environment(tmp_path / "env")
    home.touch()  # Not even root can write under a file.

    def files():
        return {path: path.lstat().st_mtime_ns for path in (prefix.path, *prefix.path.rglob("*"))}

    before = files()
    assert cli("exec", "--env", prefix.path, "--", "python", "-V").returncode == 0
    assert files() == before

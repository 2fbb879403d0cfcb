"""What `posix` and `windows` must both do. `nox -s windows` runs these under Wine."""

import ast
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tfrecipes.envs import in_use, staging
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.model import BadInput
from tfrecipes.system import native, process
from tfrecipes.system.storage import delete

#: Starts a grandchild that writes to a file for ever, and says when that has begun.
FAMILY = """
import os, subprocess, sys, time
beat = "import sys, time\\nwhile True: open(sys.argv[1], 'a').write('.'); time.sleep(0.02)"
subprocess.Popen([sys.executable, "-c", beat, sys.argv[1]])
while not os.path.exists(sys.argv[1]):
    time.sleep(0.02)
time.sleep(float(sys.argv[2]))
"""


def has_stopped(file):
    for _ in range(20):
        size = file.stat().st_size
        time.sleep(0.4)
        if file.stat().st_size == size:
            return True
    return False


def test_both_systems_define_the_same_names():
    def public(name):
        nodes = ast.parse(Path(native.__file__).with_name(name).read_text("utf-8")).body
        targets = [getattr(node, "target", getattr(node, "targets", [node])) for node in nodes]
        flat = [each[0] if isinstance(each, list) else each for each in targets]
        names = {getattr(node, "id", getattr(node, "name", "_")) for node in flat}
        return {name for name in names if name[0] != "_"}

    assert public("posix.py") == public("windows.py") >= {"lock", "SCRIPTS", "ISOLATED"}


def test_an_environment_is_deleted_only_once_no_command_runs_in_it(tmp_path):
    prefix = Prefix(tmp_path / "env")
    for name in ("lib/python3.9/site-packages", "Lib/site-packages", native.SCRIPTS):
        (prefix.path / name).mkdir(parents=True, exist_ok=True)
    prefix.python.touch()
    (prefix.path / "pyvenv.cfg").write_text("home = here")
    with in_use.running_in(prefix), in_use.running_in(prefix):
        assert (prefix.path / "pyvenv.cfg").read_text() == "home = here"
        with pytest.raises(BadInput, match=in_use.RUNNING):
            staging.discard(prefix.path)
    staging.discard(prefix.path)
    assert not prefix.path.exists()


def test_what_a_command_leaves_running_ends_with_it(tmp_path):
    process.run([sys.executable, "-c", FAMILY, tmp_path / "beat", "0"])
    assert has_stopped(tmp_path / "beat")


def test_what_a_command_started_ends_when_the_tool_is_killed(tmp_path):
    code = "import sys; from tfrecipes.system import process; process.run(sys.argv[1:])"
    command = [sys.executable, "-c", FAMILY, tmp_path / "beat", "600"]
    with subprocess.Popen([sys.executable, "-c", code, *command]) as tool:
        while not (tmp_path / "beat").exists():
            assert tool.poll() is None
            time.sleep(0.05)
        tool.kill()
    assert has_stopped(tmp_path / "beat")


def test_output_arrives_whole_with_any_letters_and_plain_line_ends():
    code = "import sys; print('\\u5de5\\n' * 50000, end=''); print('e', file=sys.stderr); exit(4)"
    done = process.run([sys.executable, "-c", code], capture=True, check=False)
    assert (done.stdout, done.tail, done.status) == ("工\n" * 50000, "e\n", 4)


def test_a_command_that_hangs_or_is_missing_is_reported():
    hanging = [sys.executable, "-c", "import time; time.sleep(600)"]
    assert process.run(hanging, timeout=0.5, check=False).timed_out
    assert "no-such-program" in process.run(["no-such-program"], check=False).tail


def test_a_crash_is_named():
    crash = "os._exit(0xC000001D - 2**32) if os.name == 'nt' else os.kill(os.getpid(), 4)"
    done = process.run([sys.executable, "-c", f"import os; {crash}"], check=False)
    assert done.ending.startswith("was killed: Illegal instruction")


def test_a_line_of_shell_keeps_its_quotes_and_its_status():
    argv = native.in_shell(f'"{sys.executable}" -c "print(\'a  b\')" && exit 5')
    done = process.run(argv, check=False)
    assert (done.tail, done.status) == ("a  b\n", 5)


def test_shared_locks_exclude_only_an_exclusive_one(tmp_path):
    with (tmp_path / "lock").open("a") as last:
        with (tmp_path / "lock").open("a") as one, (tmp_path / "lock").open("a") as other:
            native.lock(one.fileno(), shared=True, wait=False)
            native.lock(other.fileno(), shared=True, wait=False)
            with pytest.raises(BlockingIOError):
                native.lock(last.fileno(), wait=False)
        native.lock(last.fileno())


def test_a_link_is_replaced_in_one_step_and_no_other_file_is_one(tmp_path):
    link, new = tmp_path / "env", tmp_path / "new"
    for target in (tmp_path / "第一", tmp_path / "the second"):
        target.mkdir()
        native.write_link(new, target)
        new.replace(link)
        assert native.read_link(link) == target
        assert native.reached_by(link).samefile(target)
    (tmp_path / "mine.json").write_text('{"format": 1}')
    assert not any(map(native.read_link, (tmp_path, tmp_path / "mine.json", new)))


def test_a_very_long_path_is_deleted(tmp_path):
    deep = tmp_path.joinpath("top", *["x" * 50] * 7)
    os.makedirs(native.of_any_length(deep))
    delete(tmp_path / "top")
    assert not list(tmp_path.iterdir())


def test_a_file_url_leads_back_to_its_path(tmp_path):
    path = tmp_path / "a b#工"
    assert Path(native.url_path(path.as_uri().removeprefix("file://"))) == path

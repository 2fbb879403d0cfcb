"""Persisted variables, in real virtualenvs with no activation."""

import json
import os
import signal
import subprocess
import sys
import venv

import pytest

from tfrecipes.envs import variables
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.variables import (
    FILE,
    IGNORE,
    REQUIRED_FILES,
    XLA_FLAGS,
    persist,
    persisted,
    required,
    set_required,
)
from tfrecipes.model import BadInput

#: Dies before its Nth call that touches a file.
KILLED = """
import os, sys
from pathlib import Path
import filelock
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.variables import persist

left = int(sys.argv[2])
def count(frame, event, function):
    global left
    if event == "c_call" and function.__name__ in ("open", "write", "replace", "unlink"):
        left -= 1
        if not left:
            os.kill(os.getpid(), 9)
sys.setprofile(count)
persist(Prefix(Path(sys.argv[1])), "tune", {"A": "new", "B": "new"})
"""


@pytest.fixture
def prefix(tmp_path):
    path = tmp_path / "it's 环境"
    venv.create(path, symlinks=True)
    return Prefix(path)


def seen(prefix, **own):
    code = "import json, os; print(json.dumps(dict(os.environ)))"
    kept = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
    done = subprocess.run([prefix.python, "-c", code], env={**kept, **own}, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    return json.loads(done.stdout)


def test_any_text_arrives_unchanged(prefix):
    text = "a'b\"c\\n\n{x} $(y) # 模型"
    persist(prefix, "tune", {"A": text})
    assert seen(prefix, LC_ALL="C.UTF-8")["A"] == text
    assert "A" not in seen(prefix, **{IGNORE: "1"})


def test_the_users_own_values_win_flag_by_flag(prefix):
    persist(prefix, "tune", {"A": "1", XLA_FLAGS: "--a=1 --b"})
    found = seen(prefix, A="2", TF_XLA_FLAGS="--a=2 --c")
    assert (found["A"], found[XLA_FLAGS]) == ("2", "--a=2 --c --b")
    assert seen(prefix, TF_XLA_FLAGS="/a/file/of/flags")[XLA_FLAGS] == "/a/file/of/flags"


def test_each_task_undoes_only_its_own(prefix):
    before = sorted(prefix.site_packages.iterdir())
    persist(prefix, "enable-xla", {XLA_FLAGS: "--a=1 --b"})
    persist(prefix, "tune", {XLA_FLAGS: "--a=0"})
    assert seen(prefix)[XLA_FLAGS] == "--a=0 --b"
    assert persist(prefix, "tune", {}) == {XLA_FLAGS: "--a=0"}
    assert seen(prefix)[XLA_FLAGS] == "--a=1 --b"
    persist(prefix, "enable-xla", {})
    assert sorted(prefix.site_packages.iterdir()) == before


def test_a_kill_at_any_point_leaves_the_old_variables_or_the_new(prefix):
    persist(prefix, "tune", {"A": "old"})
    states = []
    for point in range(1, 100):
        status = subprocess.call([sys.executable, "-c", KILLED, prefix.path, str(point)])
        found = seen(prefix)
        states.append({name: found[name] for name in "AB" if name in found})
        assert states[-1] in ({"A": "old"}, {"A": "new", "B": "new"})
        assert persisted(prefix) == {"tune": states[-1]}
        if status == 0:
            break
        assert status == -signal.SIGKILL
    assert (status, states[0]["A"], states[-2]["A"]) == (0, "old", "new")
    assert [path.name for path in prefix.site_packages.iterdir()] == [FILE]


def test_runs_at_once_lose_nothing(prefix):
    code = (
        "import sys, pathlib; from tfrecipes.envs import prefixes, variables\n"
        "prefix, owner = prefixes.Prefix(pathlib.Path(sys.argv[1])), sys.argv[2]\n"
        "for n in range(20): variables.persist(prefix, f'{owner}{n}', {f'{owner}{n}': '1'})"
    )
    runs = [subprocess.Popen([sys.executable, "-c", code, prefix.path, name]) for name in "AB"]
    assert [run.wait() for run in runs] == [0, 0]
    assert len(persisted(prefix)) == 40


def test_a_file_saved_on_windows_still_reads(prefix):
    persist(prefix, "tune", {"A": "1"})
    path = prefix.site_packages / FILE
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert persisted(prefix) == {"tune": {"A": "1"}}


@pytest.mark.parametrize(
    "content",
    ["", "# {", "# []", '# {"format": 1, "owners": {"other": {"TF_XLA_FLAGS": 1}}}'],
)
def test_undo_removes_a_damaged_file(prefix, content):
    (prefix.site_packages / FILE).write_text(content)
    assert persist(prefix, "tune", {}) == {}
    assert not (prefix.site_packages / FILE).exists()


def test_a_newer_tools_file_is_left_alone(prefix):
    content = f'# {{"format": {variables.FORMAT + 1}}}\n'
    (prefix.site_packages / FILE).write_text(content)
    with pytest.raises(BadInput, match="newer"):
        persist(prefix, "tune", {"A": "1"})
    assert (prefix.site_packages / FILE).read_text() == content


def test_required_variables_hold_while_the_tuned_ones_are_set_aside(prefix):
    set_required(prefix, {"A": "1"})
    assert seen(prefix, **{IGNORE: "1"})["A"] == seen(prefix, A="")["A"] == "1"
    assert seen(prefix, A="0")["A"] == "0"
    set_required(prefix, {})
    assert "A" not in seen(prefix)
    assert not any((prefix.site_packages / name).exists() for name in REQUIRED_FILES)


def test_required_variables_of_an_earlier_release_are_still_ours(prefix):
    text = (
        '# Written by tfrecipes: {"format": 1, "variables": {"A": "1", "B": "2"}}\n'
        "import os; os.environ['A'] = os.environ.get('A') or '1'\n"
        "import os; os.environ['B'] = os.environ.get('B') or '2'\n"
    )
    paths = [prefix.site_packages / name for name in REQUIRED_FILES]
    for path in paths:
        path.write_text(text)
    assert (required(prefix), seen(prefix)["B"]) == ({"A": "1", "B": "2"}, "2")
    set_required(prefix, {})
    assert not any(path.exists() for path in paths)

    paths[1].write_text(f"{text}MINE = 1\n")
    assert not variables.is_ours(paths[1])


def test_required_variables_need_no_pth_file(prefix):
    set_required(prefix, {"A": "1"})
    code = "import sys; sys.path.insert(0, sys.argv[1]); import os, sitecustomize as s"
    argv = [prefix.python, "-S", "-c", f"{code}; print(os.environ['A'])", prefix.site_packages]
    assert subprocess.check_output(argv) == b"1\n"


def test_the_users_sitecustomize_is_never_replaced(prefix):
    theirs = prefix.site_packages / "sitecustomize.py"
    set_required(prefix, {"A": "1"})
    text = f"{theirs.read_text()}MINE = 1\n"
    theirs.write_text(text)
    set_required(prefix, {"B": "2"})
    assert (required(prefix), seen(prefix)["B"]) == ({"B": "2"}, "2")
    set_required(prefix, {})
    assert theirs.read_text() == text

"""Plans run by the real program, on recipes and wheels that are small but real."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.engine import make_wheel, pin
from support.program import start_cli
from tfrecipes.envs import installer
from tfrecipes.system.work_context import QUIET

INSTALL = (
    "Step('env', 'Make it', (Environment('3.9'),)), Step('install', 'Fill it', (Install(LOCK),))"
)


def version_of(python, module):
    code = f"import {module}; print({module}.VERSION)"
    return subprocess.run([python, "-c", code], capture_output=True, text=True).stdout.strip()


@pytest.fixture
def theirs(tmp_path, shared_python):
    installer.create_virtualenv(shared_python("3.9"), tmp_path / "theirs", QUIET)
    return tmp_path / "theirs"


def test_every_failed_check_is_reported_before_any_step_runs(cli, recipe, tmp_path):
    recipe(
        "picky",
        f"Step('first', 'x', (Run(('touch', {str(tmp_path / 'ran')!r})),)),"
        "Step('second', 'x', (Probe('a frobber', 'Get one.', argv=('no-frobber',)),"
        r"Probe('a future Python', 'Wait.', argv=(sys.executable, '-V'), pattern=r'(\d\S+)',"
        "at_least='4'), Probe('a header', '', path='/no/such.h', install=('get', 'header'))))",
    )
    done = cli("picky", "--json")
    assert done.returncode == 3
    causes = [problem["cause"] for problem in done.json["problems"]]
    assert len(causes) == 3
    assert "no-frobber was not found" in causes[0]
    assert "Run `get header`, or add --yes" in done.stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("action", "fault"),
    [("Odd()", "Odd is not a kind of action"), ("Job('nothing')", "there is no job 'nothing'")],
)
def test_an_unknown_action_is_refused_before_any_step(cli, recipe, tmp_path, action, fault):
    head = "class Odd(Action):\n    def describe(self, values): return ['odd']"
    touch = f"Run(('touch', {str(tmp_path / 'ran')!r}))"
    recipe("odd", f"Step('a', 'x', ({touch},)), Step('b', 'x', ({action},))", head=head)
    done = cli("odd")
    assert (done.returncode, fault in done.stderr) == (1, True), done.stderr
    assert not (tmp_path / "ran").exists()


def test_a_recipe_brings_a_function_of_its_own(cli, recipe):
    folder = recipe("own", "Step('a', 'x', (Job('shout', {'word': 'hello'}),))")
    (folder / "jobs.py").write_text("JOBS = {'shout': lambda run, word: word.upper()}")
    recipe("borrower", "Step('a', 'x', (Job('shout', {'word': 'again'}),))")
    assert cli("own", "--json").json["shout"] == "HELLO"
    assert cli("borrower", "--json").json["shout"] == "AGAIN"


def test_yes_installs_the_missing_system_package(cli, recipe, tmp_path):
    header = str(tmp_path / "header.h")
    recipe(
        "needy",
        f"Step('a', 'x', (Probe('it', '', path={header!r}, install=('touch', {header!r})),))",
    )
    assert cli("needy").returncode == 3
    assert cli("needy", "--yes").returncode == 0


def test_a_failure_gives_step_cause_fix_log_and_the_way_to_resume(cli, recipe):
    message = "gcc: internal compiler error: Killed (program cc1plus)"
    recipe("doomed", f"Step('compile', 'x', (Run(('sh', '-c', 'echo \"{message}\"; exit 4')),))")
    done = cli("doomed", "--json")
    assert (done.returncode, done.json["ok"], done.json["step"]) == (1, False, "compile")
    assert "compiler-oom-killed" in done.stderr
    assert "To resume: tfrecipes doomed --json" in done.stderr
    assert message in Path(done.json["log"]).read_text()
    assert json.loads(Path(done.json["receipt"]).read_text())["steps"][0]["ok"] is False
    assert "Traceback" not in done.stderr
    assert "Traceback" in cli("doomed", "--debug").stderr


def test_costly_output_is_reused_only_while_it_and_its_inputs_are_unchanged(cli, recipe, tmp_path):
    source, runs, output = (tmp_path / name for name in ("source", "runs", "out-1"))
    source.write_text("one")
    script = f"echo >> {runs}; cp {source} {output}"
    recipe(
        "costly",
        f"Step('make', 'x', (Run(('sh', '-c', {script!r}), creates={str(tmp_path / 'out-*')!r},"
        f"inputs=({str(source)!r},), saves=Ref('made')),)),"
        f"Step('use', 'x', (Run(('cmp', Ref('made'), {str(source)!r})),))",
    )

    def runs_so_far():
        assert cli("costly").returncode == 0
        return len(runs.read_text())

    assert [runs_so_far(), runs_so_far()] == [1, 1]
    source.write_text("two")
    assert runs_so_far() == 2
    output.write_text("damaged")
    assert runs_so_far() == 3


def test_a_step_runs_after_only_what_it_needs(cli, recipe):
    true = "(Run(('true',)),)"
    recipe(
        "three", f"Step('a', 'x', {true}), Step('b', 'x', {true}), Step('c', 'x', {true}, ('a',))"
    )
    assert [step["name"] for step in cli("three.b", "--json").json["steps"]] == ["a", "b"]
    assert [step["name"] for step in cli("three.c", "--json").json["steps"]] == ["a", "c"]


def test_users_text_stays_text(cli, recipe, tmp_path):
    head = "@dataclass(frozen=True)\nclass Options:\n    word: str = option('', 'x')"
    recipe("echo", "Step('a', 'x', (Run(('touch', options.word)),))", head=head, options="Options")
    word = "$(touch hit) <env> {work} [red] '数据\""
    assert cli("echo", "--word", word, cwd=tmp_path).returncode == 0
    assert {path.name for path in tmp_path.iterdir()} == {"mine", word}


def test_install_goes_through_pips_mirror_and_keeps_its_password_out_of_sight(
    cli, recipe, index, tmp_path
):
    home = tmp_path / "my 'home' 数据"
    recipe("small", INSTALL, lock=pin(make_wheel(index.folder, "alpha", "1.0")))
    index.password = "hunter2"
    config = tmp_path / "pip.conf"
    url = index.url.replace("//", "//me:hunter2@")
    config.write_bytes(f"[global]\r\nindex_url = {url}\r\n".encode("utf-8-sig"))
    env = {**index.variables, "PIP_INDEX_URL": None, "PIP_CONFIG_FILE": config}
    done = cli("small", "--json", env={**env, "TFRECIPES_HOME": home})
    assert version_of(done.json["python"], "alpha") == "1.0", done.stderr
    receipt = json.loads(Path(done.json["receipt"]).read_text())
    assert receipt["format"] == 1
    assert "test-py3.9-any.txt" in receipt["hashes"]
    assert receipt["machine"]["cores"] >= 1
    assert "hunter2" not in done.stderr + str(receipt) + Path(done.json["log"]).read_text()
    # It never passed a smoke test.
    assert done.json["published"] is False
    assert cli("envs", "--json", env={"TFRECIPES_HOME": home}).json["environments"] == []


def test_steps_build_on_each_others_environment(cli, recipe, index):
    recipe("small", INSTALL, lock=pin(make_wheel(index.folder, "alpha", "1.0")))
    first = cli("small.env", "--json", env=index.variables).json["python"]
    assert version_of(first, "alpha") == ""
    assert cli("small.install", "--json", env=index.variables).json["python"] == first
    assert version_of(first, "alpha") == "1.0"


def test_a_wrong_hash_installs_nothing(cli, recipe, index):
    recipe("small", INSTALL, lock=pin(make_wheel(index.folder, "alpha", "1.0")))
    make_wheel(index.folder, "alpha", "1.0")
    done = cli("small", "--json", env=index.variables)
    assert done.returncode == 1
    assert "Hash mismatch" in done.stderr
    assert version_of(done.json["python"], "alpha") == ""


def test_the_same_command_finishes_after_a_cut_download_and_after_a_kill(cli, recipe, index):
    recipe("small", INSTALL, lock=pin(make_wheel(index.folder, "alpha", "1.0")))
    index.fault = "cut"
    assert cli("small", env={**index.variables, "PIP_RETRIES": 0}).returncode == 1
    index.fault = "stall"
    index.struck.clear()
    tool = start_cli("small", env=index.variables)
    assert index.struck.wait(120)
    tool.send_signal(signal.SIGKILL)
    tool.communicate()
    index.fault = ""
    assert version_of(cli("small", "--json", env=index.variables).json["python"], "alpha") == "1.0"


def test_a_damaged_wheel_cache_is_fetched_again(cli, recipe, index, home):
    recipe("small", INSTALL, lock=pin(make_wheel(index.folder, "alpha", "1.0")))
    assert cli("small", "--env", "one", env=index.variables).returncode == 0
    cached = list(home.glob("cache/uv/archive-*/*/*.dist-info/WHEEL"))
    assert cached
    for path in cached:
        path.unlink()
    done = cli("small", "--env", "two", "--json", env=index.variables)
    assert version_of(done.json["python"], "alpha") == "1.0", done.stderr


def test_a_lock_that_is_cached_needs_no_index(cli, recipe, index, home):
    recipe("small", INSTALL, lock=pin(make_wheel(index.folder, "alpha", "1.0")))
    assert cli("small", "--env", "one", env=index.variables).returncode == 0
    index.password = "from now on the index refuses us"
    done = cli("small", "--env", "two", "--json", env=index.variables)
    assert version_of(done.json["python"], "alpha") == "1.0", done.stderr
    index.password = ""
    shutil.rmtree(home / "cache/uv")
    done = cli("small", "--env", "three", "--json", env=index.variables)
    assert version_of(done.json["python"], "alpha") == "1.0", done.stderr


def test_two_runs_at_once_both_succeed(recipe, index, home):
    recipe("small", INSTALL, lock=pin(make_wheel(index.folder, "alpha", "1.0")))
    tools = [start_cli("small", env=index.variables) for _ in range(2)]
    outputs = [tool.communicate()[0] for tool in tools]
    assert [tool.returncode for tool in tools] == [0, 0], outputs
    (python,) = home.glob("store/*/bin/python")
    assert version_of(python, "alpha") == "1.0"


def test_an_empty_virtualenv_is_filled_in_place_and_follows_a_changed_lock(
    cli, recipe, index, theirs
):
    python = theirs / "bin" / "python"
    for name in ("alpha", "beta"):
        recipe("small", INSTALL, lock=pin(make_wheel(index.folder, name, "1.0")))
        assert cli("small", "--env", theirs, env=index.variables).returncode == 0
    assert (version_of(python, "alpha"), version_of(python, "beta")) == ("", "1.0")


def test_a_virtualenv_with_the_users_packages_is_refused(cli, recipe, index, theirs, tmp_path):
    python = theirs / "bin" / "python"
    installer.uv(["pip", "install", "--python", python, make_wheel(tmp_path, "precious", "2.0")])
    recipe("small", INSTALL, lock=pin(make_wheel(index.folder, "alpha", "1.0")))
    done = cli("small", "--env", theirs, env=index.variables)
    assert done.returncode == 2
    assert "precious==2.0" in done.stderr
    assert (version_of(python, "alpha"), version_of(python, "precious")) == ("", "2.0")


@pytest.mark.parametrize("place", ["folder", "folder/thesis.tex", sys.base_prefix])
def test_a_place_that_holds_something_else_is_refused(cli, recipe, tmp_path, place):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "thesis.tex").write_text("mine")
    recipe("small", INSTALL, lock="")
    assert cli("small", "--env", tmp_path / place).returncode == 2
    assert [path.read_text() for path in (tmp_path / "folder").iterdir()] == ["mine"]


@pytest.mark.needs("linux")
def test_a_full_disk_is_named(cli, recipe):
    recipe("big", "Step('write', 'x', (Run(('cp', sys.executable, '/dev/full')),))")
    done = cli("big")
    assert done.returncode == 1
    assert "No space left on device" in done.stderr
    assert "fix: Free some space" in done.stderr


def test_a_failed_step_deletes_nothing_and_clean_keeps_what_was_changed_by_hand(cli, recipe, home):
    make = (
        "for n in a b; do [ -d $n ] || { mkdir $n; echo good > $n/file; }; done; grep good a/file"
    )
    recipe("keeps", f"Step('make', 'x', (Run(('sh', '-c', {make!r}), cwd=WORK),))")
    assert cli("keeps").returncode == 0
    work = home / "work" / "keeps"
    (work / "a/file").write_text("bad")
    (work / "my.patch").write_text("mine")
    done = cli("keeps")
    assert done.returncode == 1
    assert "a/file, my.patch" in done.stderr and "clean --builds" in done.stderr
    assert [(work / name).read_text() for name in ("a/file", "my.patch")] == ["bad", "mine"]

    (work / "b" / "later.patch").write_text("mine too")
    assert cli("clean", "--builds").returncode == cli("keeps").returncode == 0
    kept = (path for path in home.glob("kept/**/*") if path.is_file())
    assert sorted(path.read_text() for path in kept) == ["bad", "mine", "mine too"]

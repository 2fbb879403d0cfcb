"""conda prefixes and locks, with the real py-rattler on tiny channels and on conda-forge."""

import os
import runpy
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.fetch import conda_channel, serving
from support.machines import write_tree
from tfrecipes.conda import install as conda
from tfrecipes.conda.channel import channel_url
from tfrecipes.conda.locks import lock_text, read_lock
from tfrecipes.engine.actions import conda as _handler  # noqa: F401
from tfrecipes.engine.actions import perform
from tfrecipes.engine.execution import Execution
from tfrecipes.envs import installer
from tfrecipes.envs.records import Record
from tfrecipes.model import ENV, BadInput, CondaEnvironment, CondaLock, StepFailed, Unsupported
from tfrecipes.resolve import conda_locks as locking
from tfrecipes.system.work_context import QUIET, WorkContext
from tfrecipes.tables.profiles import PROFILES

LOCK = CondaLock("mine", "row-linux-x86_64")
SPECS = [("app", "1.0", ["base >=2", "__glibc >=2.17"]), ("base", "2.0", []), ("base", "1.0", [])]


@pytest.fixture
def packages(tmp_path, monkeypatch):
    monkeypatch.setenv("TFRECIPES_CONDA_CHANNEL", str(tmp_path / "channel"))
    return conda_channel(tmp_path / "channel", *SPECS)


@pytest.fixture
def prefix(tmp_path):
    return tmp_path / 'it\'s "my" 环境'


@pytest.fixture
def specs(home):
    path = home / f"constraints/mine/{LOCK.row}.conda.in"
    path.parent.mkdir(parents=True)
    path.write_text("app  # Why.\n__glibc 2.17  # Why.\n")
    return path


def installed(prefix):
    return {path.stem: runpy.run_path(path)["VERSION"] for path in prefix.glob("lib/*.py")}


def test_a_prefix_is_made_once_and_again_when_it_or_its_lock_changes(packages, prefix):
    conda.install(packages[:2], prefix)
    assert runpy.run_path(prefix / "lib/app.py")["HOME"] == str(prefix)
    (prefix / "added").touch()
    conda.install(packages[:2], prefix)
    assert (prefix / "added").exists()
    (prefix / "lib/app.py").write_text("damaged")
    conda.install(packages[:2], prefix)
    assert installed(prefix) == {"app": "1.0", "base": "2.0"}
    conda.install(packages[2:], prefix)
    assert installed(prefix) == {"base": "1.0"}
    moved = prefix.rename(prefix.with_name("moved"))
    assert not conda.is_whole(moved)


def test_a_wrong_hash_leaves_the_old_prefix_whole(packages, prefix):
    conda.install(packages[2:], prefix)
    with pytest.raises(StepFailed, match="wrong checksum"):
        conda.install([replace(packages[1], sha256="0" * 64)], prefix)
    assert conda.is_whole(prefix) and installed(prefix) == {"base": "1.0"}


def test_a_folder_of_the_users_is_refused(packages, prefix):
    prefix.mkdir()
    (prefix / "thesis.tex").touch()
    with pytest.raises(BadInput, match="did not put there"):
        conda.install(packages[:2], prefix)
    assert os.listdir(prefix) == ["thesis.tex"]


def test_a_plan_installs_from_a_mirror_and_never_changes_a_proven_prefix(
    packages, prefix, specs, tmp_path, monkeypatch
):
    specs.with_suffix(".txt").write_text(lock_text(packages[:2], ""))
    monkeypatch.setenv("TFRECIPES_CONDA_CHANNEL", str(tmp_path / "nowhere"))
    ctx = WorkContext(log=tmp_path / "log", mirror=str(tmp_path / "channel/linux-64"))
    run = Execution(PROFILES["linux-cpu"], ctx)
    run.known[ENV] = str(prefix)
    Record("mine").write(prefix)
    perform(CondaEnvironment(LOCK), run)
    assert installed(prefix) == {"app": "1.0", "base": "2.0"}
    assert Record.read(prefix).recipe == "mine"
    run.proves_again = True
    (prefix / "lib/app.py").write_text("VERSION = 'edited'")
    perform(CondaEnvironment(LOCK), run)
    assert installed(prefix)["app"] == "edited"


def test_a_lock_is_solved_and_its_check_finds_each_kind_of_fault(packages, specs):
    output = locking.compile_lock(LOCK)
    locked = read_lock(output)
    assert list(locked.packages) == packages[:2] and "/" not in output.read_text()
    assert locking.check(LOCK) == []
    for words, changed in {
        "lacks base": packages[:1],
        "differs from the channel in base": [packages[0], replace(packages[1], sha256="0" * 64)],
        "Could not solve": [packages[0], packages[2]],
    }.items():
        output.write_text(lock_text(changed, locked.inputs))
        assert words in locking.check(LOCK)[0].cause
    specs.write_text("app  # Why.\n__glibc 2.12  # Too old for it.\n")
    assert "other specs" in locking.check(LOCK, offline=True)[0].cause
    with pytest.raises(StepFailed, match="__glibc"):
        locking.compile_lock(LOCK)


def test_a_spec_needs_its_reason(specs):
    specs.write_text("# A comment.\napp\n")
    with pytest.raises(BadInput, match=":2 gives no reason"):
        locking.compile_lock(LOCK)


@pytest.mark.parametrize("lock", locking.find(), ids=lambda lock: f"{lock.recipe}/{lock.row}")
def test_each_shipped_lock_is_in_step_with_its_specs(lock):
    assert locking.check(lock, offline=True) == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_lock_reads_the_same_however_it_was_saved(packages, tmp_path, encoding):
    text = lock_text(packages[:2], "x").replace("\n", " \r\n").replace(" 0 ", "\t0\t")
    (tmp_path / "lock").write_bytes(text.encode(encoding))
    assert list(read_lock(tmp_path / "lock").packages) == packages[:2]


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.integers(140, 400), st.text(max_size=3))
def test_a_cut_lock_is_refused_or_whole(packages, tmp_path, place, tail):
    (tmp_path / "lock").write_text(lock_text(packages[:2], "x")[:place] + tail, errors="replace")
    try:
        assert [package.name for package in read_lock(tmp_path / "lock").packages] == [
            "app",
            "base",
        ]
    except BadInput as error:
        assert str(tmp_path / "lock") in str(error)


@pytest.fixture
def condarc(tmp_path, monkeypatch):
    for name in list(os.environ):
        if "CONDA" in name or "MAMBA" in name or name == "XDG_CONFIG_HOME":
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path / ".condarc"


@pytest.mark.parametrize(
    "text",
    [
        "channel_alias: https://m.example/cloud/",
        "channel_alias: https://x.example\ncustom_channels:\n  conda-forge: https://m.example/cloud",
        "channels:\n  - defaults\n  - https://m.example/cloud/conda-forge/",
        "mirrored_channels: {conda-forge: ['https://m.example/cloud/conda-forge']}",
        "channel_alias: ${MIRROR_URL}",
        "channels: [$MIRROR_URL/conda-forge]",
        "custom_channels:\n\xa0\xa0conda-forge:\xa0https://m.example/cloud",
        "\ufeff# 镜像\r\ncustom_channels:\r\n  conda-forge: https://$MIRROR_HOST/cloud\r\n",
    ],
)
def test_the_users_conda_mirror_is_found(condarc, monkeypatch, text):
    monkeypatch.setenv("MIRROR_HOST", "m.example")
    monkeypatch.setenv("MIRROR_URL", "https://m.example/cloud")
    condarc.write_bytes(text.encode())
    assert channel_url() == "https://m.example/cloud/conda-forge"


def test_the_mirrors_that_miniforge_ships_do_not_hide_the_users(condarc, tmp_path, monkeypatch):
    shipped = f"mirrored_channels: {{conda-forge: ['{channel_url()}', 'https://x.example/c']}}"
    write_tree(tmp_path, {"miniforge3/.condarc": shipped})
    monkeypatch.setenv("CONDA_EXE", str(tmp_path / "miniforge3/bin/conda"))
    condarc.write_text("channel_alias: https://m.example")
    assert channel_url() == "https://m.example/conda-forge"


def test_each_source_of_settings_outranks_those_before_it(condarc, tmp_path, monkeypatch):
    folders = {"MAMBA_ROOT_PREFIX": "mamba", "CONDA_ROOT": "root", "XDG_CONFIG_HOME": "xdg"}
    folders |= {"CONDA_PREFIX": "active", "CONDARC": "folder", "MAMBARC": "named.yml"}
    for name, folder in folders.items():
        monkeypatch.setenv(name, str(tmp_path / folder))
    files = """
        mamba/.condarc mamba/.mambarc root/.condarc root/condarc root/condarc.d/a.yml
        xdg/conda/.condarc .config/conda/condarc .conda/condarc.d/a.yaml .condarc
        .config/mamba/mambarc .mamba/mambarc.d/a.yml .mambarc
        active/.condarc active/.mambarc folder/a.yml named.yml
    """
    for file in files.split():
        write_tree(tmp_path, {file: f"channel_alias: https://m.example/{file}"})
        assert channel_url() == f"https://m.example/{file}/conda-forge"
    for name in ("MAMBA_CHANNEL_ALIAS", "CONDA_CHANNEL_ALIAS"):
        monkeypatch.setenv(name, f"https://m.example/{name}")
        assert channel_url() == f"https://m.example/{name}/conda-forge"
    for name in ("CONDA_DEFAULT_CHANNELS", "CONDA_CHANNELS"):
        monkeypatch.setenv(name, f"main,https://m.example/{name}/conda-forge")
        assert channel_url() == f"https://m.example/{name}/conda-forge"


def test_a_final_setting_outranks_all_later_ones(condarc, tmp_path, monkeypatch):
    write_tree(tmp_path, {".conda/condarc": "channel_alias: https://m.example  #!final\n"})
    condarc.write_text("channel_alias: https://x.example")
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", "https://y.example")
    assert channel_url() == "https://m.example/conda-forge"


def test_apple_silicon_is_seen_under_rosetta_whatever_the_path(monkeypatch):
    answers = {("/usr/sbin/sysctl", "-n", "hw.optional.arm64"): "1\n"}
    with monkeypatch.context() as patch:
        patch.setattr(conda.sys, "platform", "darwin")
        patch.setattr(conda.platform, "machine", lambda: "x86_64")
        patch.setattr(conda.process, "ask", lambda argv: answers.get(tuple(argv)))
        assert conda.this_platform() == "macos-arm64"


def test_settings_that_name_no_mirror_change_nothing(condarc):
    default = channel_url()
    condarc.write_text("channels: [conda-forge, 3]\ncustom_channels:\nchannel_alias:\n")
    assert channel_url() == default and default.endswith("/conda-forge")


def test_broken_settings_are_named_without_their_secrets(condarc):
    condarc.write_text("channels:\n  - [https://me:hunter2@m.example\n")
    with pytest.raises(BadInput, match=r"\.condarc:\d") as caught:
        channel_url()
    assert "hunter2" not in str(caught.value)


def test_a_channels_password_reaches_it_and_no_message(tmp_path, monkeypatch):
    with serving() as server:
        monkeypatch.setenv("TFRECIPES_CONDA_CHANNEL", server.url.replace("://", "://me:hunter2@"))
        with pytest.raises(StepFailed) as caught:
            conda.solve(["app"], "linux-x86_64", {}, ctx=WorkContext(log=tmp_path / "log"))
    assert server.requests[0][1]["Authorization"]
    assert "hunter2" not in str(caught.value) + (tmp_path / "log").read_text()


def test_python_37_on_apple_silicon_is_refused(prefix):
    with pytest.raises(Unsupported, match="never released for Apple silicon"):
        conda.install_python("3.7", prefix, target="macos-arm64")


@pytest.mark.registry
def test_a_real_python_survives_interruptions_and_an_awkward_path(prefix, tmp_path):
    code = "import sys, pathlib; from tfrecipes.conda import install as conda; "
    code += "conda.install_python('3.9', pathlib.Path(sys.argv[1]))"
    for number in (signal.SIGINT, signal.SIGKILL):
        with subprocess.Popen([sys.executable, "-c", code, prefix]) as child:
            while not (prefix / ".unpacking").exists():
                assert child.poll() is None
                time.sleep(0.01)
            child.send_signal(number)
        assert child.returncode == -number and not conda.is_whole(prefix)
    python = conda.install_python("3.9", prefix)
    installer.create_virtualenv(python, tmp_path / "env", QUIET)
    ask = "import ssl, sqlite3, sysconfig; print(sysconfig.get_config_var('LIBDIR'))"
    answer = subprocess.check_output([tmp_path / "env/bin/python", "-c", ask], text=True)
    assert answer == f"{prefix}/lib\n"
    assert b"len(" in subprocess.check_output([prefix / "bin/pydoc3.9", "len"])

"""The user's index settings reach each pip, uv and virtualenv. Their other settings do not."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.engine import make_wheel, pin, serving
from tfrecipes.envs import installer
from tfrecipes.envs.constraints import protect_pins
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.records import read_entries
from tfrecipes.model import BadInput
from tfrecipes.model.targets import Target
from tfrecipes.resolve.collect import collect_wheels
from tfrecipes.system.work_context import QUIET

UNRELATED = """\
required-version = "==0.0.1"
constraint-dependencies = ["tiny>1"]
override-dependencies = ["tiny==3"]
exclude-newer = "2001-01-01T00:00:00Z"
no-binary = true
"""


@pytest.fixture
def lock(tmp_path, monkeypatch):
    """A lock of one wheel, in a current folder, with none of this machine's settings."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("UV_NO_SYSTEM_CONFIG", "1")
    (tmp_path / "project" / "inner").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project" / "inner")
    (tmp_path / "lock.txt").write_text(pin(make_wheel(tmp_path / "wheels", "tiny", "1.0")))
    return tmp_path / "lock.txt"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def install(lock, *flags):
    target = lock.parent / "target"
    where = ["--python", sys.executable, "--target", target]
    installer.uv(["pip", "install", *where, "--require-hashes", "-r", lock, *flags])
    return target / "tiny.py"


@pytest.mark.parametrize(
    "name", ["project/pyproject.toml", "project/uv.toml", "config/uv/uv.toml", "named.toml"]
)
def test_of_uvs_files_only_the_index_counts(lock, tmp_path, monkeypatch, name):
    table = "tool.uv." if name.endswith("pyproject.toml") else ""
    if name == "named.toml":
        monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / name))
    with serving(tmp_path / "wheels") as index:
        text = "[tool.uv]\n" if table else ""
        text += f'{UNRELATED}[[{table}index]]\nurl = "{index.url}"\ndefault = true\n'
        write(tmp_path / name, f'{text}[{table}pip]\nprefix = "elsewhere"\nonly-binary = 3\n')
        assert install(lock).is_file()


def test_uvs_files_are_merged_and_their_paths_start_at_the_file(lock, tmp_path):
    write(tmp_path / "project/uv.toml", 'no-index = true\nfind-links = ["inner"]\n')
    write(tmp_path / "config/uv/uv.toml", 'no-index = false\nfind-links = ["../../wheels"]\n')
    assert install(lock, "--no-config").is_file()


def test_a_damaged_uv_file_is_named(lock, tmp_path):
    write(tmp_path / "project/pyproject.toml", "[not uv's")
    assert install(lock, "--no-index", "--find-links", tmp_path / "wheels").is_file()
    path = write(tmp_path / "project/uv.toml", "index-url = ")
    with pytest.raises(BadInput, match=str(path)):
        install(lock, "--no-index")


def test_of_uvs_variables_only_the_index_and_the_cache_count(lock, tmp_path, monkeypatch):
    for name in ("UV_CONSTRAINT", "UV_EXCLUDE", "UV_BUILD_CONSTRAINT", "UV_WORKING_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "gone"))
    monkeypatch.setenv("UV_NO_CACHE", "1")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_LINK_MODE", "symlink")
    with serving(tmp_path / "wheels") as index:
        monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
        assert tmp_path / "cache" in install(lock).resolve().parents


def test_virtualenv_ignores_its_settings(lock, tmp_path, monkeypatch):
    write(tmp_path / "config/virtualenv/virtualenv.ini", "[virtualenv]\nno_pip = true\n")
    monkeypatch.setenv("VIRTUALENV_SYSTEM_SITE_PACKAGES", "1")
    monkeypatch.setenv("PYTHONPLATLIBDIR", "gone")
    installer.create_virtualenv(Path(sys.executable), tmp_path / "env", QUIET)
    assert "include-system-site-packages = false" in (tmp_path / "env/pyvenv.cfg").read_text()
    assert "pip" in Prefix(tmp_path / "env").packages()


def test_a_bundles_pip_takes_only_the_index_from_its_settings(lock, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_CONSTRAINT", str(tmp_path / "gone.txt"))
    with serving(tmp_path / "wheels") as index:
        text = f"[global]\nindex-url = {index.url}\nrequirement = gone.txt\n"
        monkeypatch.setenv("PIP_CONFIG_FILE", str(write(tmp_path / "pip.conf", text)))
        targets = [Target("3.9", "linux", "x86_64", "2.28")]
        served = collect_wheels(read_entries(lock), targets, tmp_path / "out", QUIET)
    assert (served, os.listdir(tmp_path / "out")) == (["3.9"], os.listdir(tmp_path / "wheels"))


@pytest.fixture
def prefix(lock, tmp_path):
    installer.create_virtualenv(Path(sys.executable), tmp_path / "env", QUIET)
    wheel = make_wheel(tmp_path / "wheels", "tensorflow", "2.13.0")
    installer.uv(["pip", "install", "--no-index", "--python", tmp_path / "env", wheel])
    return Prefix(tmp_path / "env")


def test_pip_works_once_the_users_constraints_are_gone(prefix, tmp_path, monkeypatch):
    make_wheel(tmp_path / "wheels", "tiny", "2.0")
    files = [
        write(tmp_path / "variable.txt", "tiny>5\n"),
        write(tmp_path / "outer.txt", "-c inner.txt\nacme @ https://me:secret@example.invalid/a\n"),
        write(tmp_path / "inner.txt", "tiny<2  # Policy\n"),
    ]
    config = write(tmp_path / "pip.conf", f"[global]\nconstraint = {files[1]}\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(config))
    monkeypatch.setenv("PIP_CONSTRAINT", str(files[0]))
    protect_pins(prefix)
    for file in (*files, config):
        file.unlink()
    monkeypatch.delenv("PIP_CONSTRAINT")
    pip = [prefix.python, "-m", "pip", "install", "--no-index", "-f", tmp_path / "wheels"]
    subprocess.run([*pip, "tiny"], check=True)
    assert prefix.packages()["tiny"] == "1.0"
    assert not any("secret" in path.read_text() for path in prefix.path.glob("*.txt"))


def test_an_old_pip_conf_is_repaired_and_the_users_edits_stay(prefix):
    protect_pins(prefix)
    config = prefix.path / "pip.conf"
    ours = config.read_text()
    config.write_text(f"{ours.rstrip()} /gone.txt\n")
    protect_pins(prefix)
    assert config.read_text() == ours
    config.write_text(f"{ours}[global]\ntimeout = 5\n")
    protect_pins(prefix)
    assert config.read_text() == f"{ours}[global]\ntimeout = 5\n"

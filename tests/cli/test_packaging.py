"""The tool, installed outside the checkout."""

import shutil
import subprocess
import sys

import pytest

from support.engine import write_recipe
from support.program import ROOT
from tfrecipes.envs import installer

pytestmark = pytest.mark.registry


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy of the working tree."""
    path = tmp_path_factory.mktemp("repository")
    for name in ("src", "recipes", "constraints"):
        shutil.copytree(ROOT / name, path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in [
        "pyproject.toml",
        "README.md",
        "LICENSE",
        "run",
        "run.cmd",
        "noxfile.py",
        ".gitignore",
    ]:
        shutil.copy(ROOT / name, path)
    return path


def commit(path):
    who = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for words in (("init",), ("add", "."), (*who, "commit", "-m", "All")):
        subprocess.run(["git", *words], cwd=path, check=True, capture_output=True)


def install(python, what, path):
    installer.uv(["venv", "--python", python, path])
    installer.uv(["pip", "install", "--python", path, what])
    return path / "bin"


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    ("python", "source"),
    [("3.9", "wheel"), pytest.param("3.12", "git", marks=pytest.mark.needs("git"))],
)
def test_setup_works_once_installed(
    cli, checkout, tmp_path, tensorflow_env, shared_python, python, source
):
    tensorflow_env("2.4.1", "3.7")  # Fills the download cache.
    if source == "git":
        repository = shutil.copytree(checkout, tmp_path / "repository")
        commit(repository)
        what = f"git+{repository.as_uri()}"
    else:
        installer.uv(["build", "--python", sys.executable, "--out-dir", tmp_path, checkout])
        (what,) = tmp_path.glob("*.whl")
    scripts = install(shared_python(python), what, tmp_path / "tool")
    assert not list(scripts.parent.glob("lib/*/site-packages/recipes"))
    program = [scripts / "tfrecipes"]
    done = cli("setup", "--tf", "2.4.1", "--python", "3.7", "--json", program=program, cwd=tmp_path)
    assert (done.json["ok"], done.json["tensorflow"]) == (True, "2.4.1"), done.stderr

    write_recipe(tmp_path, "mine", "Step('look', 'x', (Run((PYTHON, '-V')),))")
    assert cli("mine", program=program, env={"TFRECIPES_PATH": tmp_path}).returncode == 0


@pytest.mark.slow
def test_the_launcher_and_a_newer_nox_work_in_a_fresh_clone(cli, checkout, shared_python, tmp_path):
    clone = shutil.copytree(checkout, tmp_path / "my clone 数据")
    newer = install(shared_python("3.12"), "nox", tmp_path / "nox") / "nox"
    listed = cli("-l", program=[newer], cwd=clone)
    assert "smoke-cpu-3.7" in listed.stdout, listed.stderr
    chosen = [line.split()[1] for line in listed.stdout.splitlines() if line.startswith("* ")]
    assert chosen == ["lint", "typecheck"]
    second = cli("list", "--json", program=[clone / "run"], cwd=tmp_path)
    assert (second.json["ok"], second.stderr) == (True, "")

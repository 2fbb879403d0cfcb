"""`run`, in a tiny checkout whose lock holds local wheels."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import virtualenv

from support.engine import make_wheel, pin
from support.program import ROOT, run_cli

COPIED = (
    "run",
    "src/bootstrap.py",
    *(f"src/tfrecipes/system/{name}.py" for name in ("__init__", "posix", "surroundings")),
)
INSTALLING = "Installing the tool's dependencies into .venv (only once)...\n"


class Checkout:
    def __init__(self, folder):
        self.root, self.wheels = folder / "my checkout", folder / "wheels"
        self.venv, self.lock = self.root / ".venv", self.root / "constraints/tool/tool.txt"
        for name in COPIED:
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, self.root / name)
        (self.root / "src/tfrecipes/__init__.py").touch()
        (self.root / "src/tfrecipes/__main__.py").write_text("import tiny; print(tiny.VERSION)")
        self.lock.parent.mkdir(parents=True)
        self.lock.write_text(pin(make_wheel(self.wheels, "tiny", "1.0")))
        config = folder / "pip.conf"
        config.write_text(
            f"[global]\nno-index = 1\nfind-links = {self.wheels}\n"
            f"[install]\nprefix = {folder / 'elsewhere'}\n"
        )
        self.env = dict.fromkeys(name for name in os.environ if name.startswith("PIP_"))
        self.env.update(PIP_CONFIG_FILE=config, TFRECIPES_PYTHON=sys.executable)

    @property
    def site(self):
        return next(self.venv.glob("lib/*/site-packages"))

    def run(self, **env):
        return run_cli(program=[self.root / "run"], env={**self.env, **env})

    def start(self, **env):
        """Run it, see that it works, and return what it said."""
        done = self.run(**env)
        assert (done.returncode, done.stdout) == (0, "1.0\n"), done.stderr
        return done.stderr

    def lose_python(self):
        for link in self.venv.glob("bin/python*"):
            link.unlink()
            link.symlink_to(self.root / "gone")


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


def test_the_first_run_is_quiet_and_ignores_unrelated_settings(checkout, tmp_path):
    with zipfile.ZipFile(next(checkout.wheels.iterdir())) as wheel:
        wheel.extractall(tmp_path / "path")
    said = checkout.start(
        PIP_TARGET=tmp_path / "elsewhere",
        PIP_USER=1,
        PIP_CONSTRAINT=tmp_path / "gone.txt",
        PIP_DRY_RUN=1,
        PYTHONPATH=tmp_path / "path",
        PYTHONHOME=tmp_path / "gone",
    )
    assert said == INSTALLING
    assert not (tmp_path / "elsewhere").exists()
    assert checkout.start() == ""


@pytest.mark.slow
def test_a_broken_venv_is_moved_aside_with_what_is_the_users(checkout):
    checkout.start()
    (checkout.site / "mine.py").write_text("precious")
    (checkout.site / "tiny.py").unlink()
    # With `.venv` activated, the Python that builds the new one is inside the old one.
    said = checkout.start(TFRECIPES_PYTHON=checkout.venv / "bin/python3")
    assert f"kept as {checkout.root / '.venv.saved-1'}" in said
    assert [path.read_text() for path in checkout.root.glob(".venv*/**/mine.py")] == ["precious"]

    checkout.lose_python()
    assert f"kept as {checkout.root / '.venv.saved-2'}" in checkout.start()
    assert checkout.start() == ""


@pytest.mark.slow
def test_a_venv_that_is_not_ours_or_has_a_changed_package_is_kept(checkout):
    checkout.venv.mkdir()
    (checkout.venv / "notes.txt").write_text("precious")
    assert "was not made by tfrecipes" in checkout.start()
    assert (checkout.root / ".venv.saved-1/notes.txt").read_text() == "precious"

    (checkout.site / "tiny-1.0.dist-info").rename(checkout.site / "tiny-2.0.dist-info")
    assert "out of date or damaged" in checkout.start()
    assert list(checkout.root.glob(".venv.saved-2/lib/*/site-packages/tiny-2.0.dist-info"))


@pytest.mark.slow
def test_a_failed_install_says_why_and_the_next_run_finishes_it(checkout, tmp_path):
    failed = checkout.run(PIP_FIND_LINKS=tmp_path)
    assert (failed.returncode, "tiny==1.0" in failed.stderr) == (1, True)
    assert checkout.start() == INSTALLING
    assert not list(checkout.root.glob(".venv.saved-*"))


def test_a_bundle_needs_neither_pip_nor_ensurepip(checkout, tmp_path):
    bare = tmp_path / "python"
    library = Path(os.__file__).parent
    copy = bare / "lib" / library.name
    copy.mkdir(parents=True)
    for entry in library.iterdir():
        if entry.name not in ("ensurepip", "site-packages"):
            (copy / entry.name).symlink_to(entry)
    for shared_library in library.parent.glob("libpython*"):
        (bare / "lib" / shared_library.name).symlink_to(shared_library)
    (bare / "bin").mkdir()
    python = shutil.copy(os.path.realpath(sys.executable), bare / "bin" / "python3")
    lacks = subprocess.run([python, "-I", "-m", "ensurepip", "--version"], capture_output=True)
    if b"No module named ensurepip" not in lacks.stderr:
        pytest.skip("This Python cannot be moved to another folder.")

    wheels = checkout.wheels.rename(checkout.root / "wheels")
    carrier = make_wheel(wheels, "virtualenv", "1.0")
    pip = max(Path(virtualenv.__file__).parent.glob("seed/wheels/embed/pip-*.whl"))
    with zipfile.ZipFile(carrier, "a") as archive:
        archive.write(pip, f"virtualenv/seed/wheels/embed/{pip.name}")
    # Only this hash ties the pip to the lock, so the refusal shows which pip is used.
    refused = checkout.run(TFRECIPES_PYTHON=python)
    assert f"{carrier} does not match its sha256" in refused.stderr

    checkout.lock.write_text(checkout.lock.read_text() + pin(carrier))
    assert checkout.start(TFRECIPES_PYTHON=python) == INSTALLING
    assert not (checkout.site / "pip").exists()

"""Fixtures for all tests: a private home, the real program, and real TensorFlows."""

import os
import signal
import subprocess
from pathlib import Path

import filelock
import pytest

from support import offline
from support.engine import serving, write_recipe
from support.program import run_cli
from tfrecipes.envs import installer
from tfrecipes.machines import pythons
from tfrecipes.system import native
from tfrecipes.system.work_context import QUIET

# Under a shell's `&`, children would inherit a SIGINT that is ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Likewise under `nohup`. An empty handler shields the tests as well, and is not inherited.
for _number in native.ENDING_SIGNALS:
    if signal.getsignal(_number) is signal.SIG_IGN:
        signal.signal(_number, lambda *_: None)

#: The tests that run on Windows too. The others build their cases from shell scripts and links.
PORTABLE = (
    "tests/knowledge/",
    "tests/system/test_native.py",
    "tests/system/test_shells.py",
    "tests/system/test_stamps.py",
    "tests/recipes/test_windows_plans.py",
)


def pytest_ignore_collect(collection_path, config):
    name = collection_path.relative_to(config.rootpath).as_posix()
    return (os.name == "nt" and name.endswith(".py") and not name.startswith(PORTABLE)) or None


def pytest_report_header():
    return [f"On Windows, only these run: {', '.join(PORTABLE)}"] if os.name == "nt" else []


def pytest_itemcollected(item):
    if item.get_closest_marker("tensorflow") or "tensorflow_env" in item.fixturenames:
        item.add_marker(pytest.mark.tensorflow)
        item.add_marker(pytest.mark.needs("linux"))  # The tests' releases are Linux wheels.


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """Start the files with long tests first, or one core would finish them alone."""
    yield  # Only the tests that will run count.
    builds = {item.path for item in items if item.get_closest_marker("bazel")}
    trains = {item.path for item in items if item.get_closest_marker("tensorflow")}
    items.sort(key=lambda item: (item.path not in builds, item.path not in trains))


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """A folder for the whole run, the same in each of pytest-xdist's workers."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def _outside_the_users_home(shared):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TFRECIPES_HOME", str(shared / "shared-home"))
        patch.setenv("UV_CACHE_DIR", os.environ.get("UV_CACHE_DIR") or str(shared / "uv"))
        patch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{shared / 'pythons'}")
        for name in ("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"):
            patch.setenv(name, str(shared / "zig"))
        for name in ("PATH", "MIRROR", "PROGRAM", "PYTHON"):
            patch.delenv(f"TFRECIPES_{name}", raising=False)
        yield


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """This test's own TFRECIPES_HOME. It does not exist yet."""
    path = tmp_path_factory.mktemp("state") / "home"
    monkeypatch.setenv("TFRECIPES_HOME", str(path))
    return path


@pytest.fixture(scope="session")
def proxy():
    with offline.refusing_proxy() as server:
        yield server


@pytest.fixture(autouse=True)
def _no_stray_download(request, proxy, monkeypatch):
    """Fail a test that reaches beyond loopback, in any process, without a marker that says so."""
    proxy.asked.clear()
    if not any(map(request.node.get_closest_marker, offline.ONLINE)):
        offline.set_variables(monkeypatch, proxy.variables)
    yield
    assert not proxy.asked, f"Mark this test `registry`: it asked for {proxy.asked[0]}"


@pytest.fixture(scope="session")
def cli():
    """Run the real program: `cli("setup", "--plan")` has returncode, stdout, stderr and json."""
    return run_cli


@pytest.fixture(scope="session")
def shared_python(shared):
    """Get a Python as the tool does, and put it on PATH, so that it is installed only once."""

    def supply(version):
        link = shared / "pythons" / f"python{version}"
        with filelock.FileLock(shared / f"{link.name}.lock"), pytest.MonkeyPatch.context() as patch:
            if not link.exists():
                patch.setenv("TFRECIPES_HOME", str(shared / "shared-home"))
                offline.set_variables(patch, offline.USUAL)
                link.parent.mkdir(exist_ok=True)
                link.symlink_to(pythons.ensure_python(version, QUIET))
        pythons.find_pythons.cache_clear()
        return link.resolve()

    return supply


@pytest.fixture(scope="session")
def tensorflow_env(shared, shared_python):
    """A proven environment, made once by `install-cpu`. Tests must not change it."""

    def make(tf, python):
        shared_python(python)
        home = shared / "shared-home"
        link = home / "envs" / f"tf{tf}-py{python}"
        with filelock.FileLock(shared / f"{link.name}.lock"):
            if not link.exists():
                flags = ("--tf", tf, "--python", python, "--env", link.name)
                done = run_cli("install-cpu", *flags, env={"TFRECIPES_HOME": str(home)})
                assert done.returncode == 0, done.stderr
        return link.resolve()

    return make


@pytest.fixture
def tensorflow_copy(tensorflow_env, tmp_path_factory):
    """A virtualenv of the user's own with that TensorFlow. Replace its files; never edit them."""

    def copy(tf, python):
        source = tensorflow_env(tf, python)
        path = tmp_path_factory.mktemp("copy") / "env"
        interpreter = Path(os.path.realpath(source / "bin" / "python"))
        installer.create_virtualenv(interpreter, path, QUIET)
        site = f"lib/python{python}/site-packages"
        subprocess.run(["cp", "-alf", f"{source / site}/.", path / site], check=True)
        return path

    return copy


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """Writes a recipe into a folder of the user's own."""
    monkeypatch.setenv("TFRECIPES_PATH", str(tmp_path / "mine"))
    return lambda name, steps, **more: write_recipe(tmp_path / "mine", name, steps, **more)


@pytest.fixture
def index(tmp_path, shared_python):
    shared_python("3.9")  # What the recipes that use it ask for.
    with serving(tmp_path / "index") as server:
        yield server

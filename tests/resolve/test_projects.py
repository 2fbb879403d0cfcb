"""--requirements, --export and --lock, with the real uv and pip on an index of tiny wheels.

They stop at `install-cpu.install`. Training from such a lock is in checks/installs/releases.py.
"""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.engine import make_wheel, serving
from support.fetch import tar_bytes
from support.program import variables
from support.releases import fill_index, pins, tensorflows
from tfrecipes.envs.prefixes import Prefix

#: The old releases that these projects choose have no wheels for Apple silicon.
pytestmark = pytest.mark.needs("linux")
OLD_PROJECT = (
    "Tensorflow-GPU==2.3.0",
    "tqdm==4.50.0",
    "Keras",
    "tensorflow-probability",
    "sklearn",
)


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("index")) as server:
        fill_index(server.folder)
        yield server


@pytest.fixture(scope="module")
def settings(index, shared_python, tmp_path_factory):
    """One home for the module: virtualenv's cache takes seconds to fill."""
    for version in ("3.7", "3.8"):
        shared_python(version)
    return {**index.variables, "TFRECIPES_HOME": tmp_path_factory.mktemp("home")}


@pytest.fixture(scope="module")
def install(cli, settings, tmp_path_factory):
    def run(*lines, flag="--requirements", content=None, env=None, more=()):
        folder = tmp_path_factory.mktemp("project")
        (folder / "r.txt").write_bytes(content or "\r\n".join(lines).encode("utf-16"))
        flags = (flag, "r.txt", "--export", "lock.txt", "--env", folder.name, "--json", *more)
        done = cli("install-cpu.install", *flags, env={**settings, **(env or {})}, cwd=folder)
        done.lock = folder / "lock.txt"
        return done

    return run


@pytest.fixture(scope="module")
def project(install):
    done = install(*OLD_PROJECT)
    assert done.returncode == 0, done.stderr
    return done


def packages(done):
    assert done.returncode == 0, done.stderr
    return without_pip(Prefix(Path(done.json["prefix"])))


def without_pip(prefix):
    return {name: version for name, version in prefix.packages().items() if name != "pip"}


def pip_install(python, settings, *arguments):
    """With pip's files on, since the environment's own pip.conf is one of them."""
    env = variables({**settings, "PIP_CONFIG_FILE": None, "PIP_CONSTRAINT": None})
    env["PIP_EXTRA_INDEX_URL"] = env["PIP_FIND_LINKS"] = env["PIP_INDEX_URL"]
    argv = [python, "-m", "pip", "install", "--disable-pip-version-check", *arguments]
    return subprocess.run(argv, env=env, capture_output=True, text=True)


def test_an_old_project_keeps_its_pins_and_gains_the_missing_bounds(project):
    assert packages(project) == {
        "tensorflow-cpu": "2.3.0",
        "tqdm": "4.50.0",
        "keras": "2.4.3",
        "tensorflow-probability": "0.11.1",
        "scikit-learn": "1.0.2",
        "numpy": "1.18.5",
        "protobuf": "3.20.3",
        "h5py": "2.10.0",
        "six": "1.15.0",
        "setuptools": "68.0.0",
    }
    assert pins(project.lock) == packages(project)
    assert "127.0.0.1" not in project.lock.read_text()
    kept = Path(project.json["prefix"], "tfrecipes-lock.txt")
    assert kept.read_text() == project.lock.read_text()


def test_plain_pip_installs_the_exported_lock(project, settings, tmp_path):
    subprocess.run([project.json["python"], "-m", "venv", tmp_path / "env"], check=True)
    plain = Prefix(tmp_path / "env")
    done = pip_install(plain.python, settings, "--require-hashes", "-r", project.lock)
    assert done.returncode == 0, done.stderr
    assert without_pip(plain) == pins(project.lock)


def test_lock_reproduces_it_however_the_file_was_saved(project, install):
    text = project.lock.read_text().replace("\n", "\r\n")
    again = install(flag="--lock", content=text.encode("utf-16"))
    assert packages(again) == packages(project)
    assert again.lock.read_text() == project.lock.read_text()


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        (lambda text: text + "requests\n", 2, "requests has no exact version with a hash"),
        (lambda text: text.replace("tensorflow-cpu==", "x=="), 2, "pins no TensorFlow"),
        (lambda text: text.replace("format: 1", "format: 2"), 2, "has format 2"),
        (lambda text: text.replace("linux-x86_64", "macos12-arm64"), 3, "lock for macos12-arm64"),
        (lambda text: text.replace("tqdm==4.50.0", "tqdm==4.60.0"), 1, "Hash mismatch"),
    ],
)
def test_a_lock_that_cannot_be_trusted(project, install, change, status, cause):
    done = install(flag="--lock", content=change(project.lock.read_text()).encode())
    assert done.returncode == status
    assert cause in done.stderr
    assert not done.lock.exists()


def test_a_later_pip_install_cannot_move_the_pins(install, settings):
    done = install("tensorflow==2.3.4", "tqdm==4.50.0")
    before, python = packages(done), done.json["python"]
    for request in ("greedy", "protobuf==4.24.4", "six==1.16.0", "tensorflow==2.13.1"):
        refused = pip_install(python, settings, request)
        assert refused.returncode == 1
        assert "(constraint)" in refused.stdout
    assert pip_install(python, settings, "-U", "numpy", "h5py", "tqdm").returncode == 0
    assert packages(done) == {**before, "tqdm": "4.60.0"}


def test_every_pin_that_cannot_work_is_named_with_one_that_can(install, settings):
    lines = ("tensorflow==2.3.0", "numpy==1.21.6", "six==1.16.0", "tqdm==4.50.0", "greedy", "tdqm")
    done = install(*lines)
    assert done.returncode == 2
    for part in (
        "r.txt:2",
        "LSTM",
        "numpy==1.18.5",
        "r.txt:3",
        "six==1.15.0",
        "r.txt:5",
        "r.txt:6",
    ):
        assert part in done.stderr
    assert "r.txt:4" not in done.stderr
    assert not list(settings["TFRECIPES_HOME"].glob(f"*/{done.lock.parent.name}-*"))


@pytest.mark.parametrize(
    ("requires", "reason"), [([], "tqdm's header is missing"), (["absent"], "you require absent")]
)
def test_a_dependency_that_fails_to_build_is_named_briefly(install, tmp_path, requires, reason):
    project = f'[build-system]\nrequires = {requires}\nbuild-backend = "b"\nbackend-path = ["."]\n'
    backend = b"""print("a warning\\n" * 400)\nraise OSError("tqdm's header is missing")\n"""
    files = {"native-1.0/pyproject.toml": project.encode(), "native-1.0/b.py": backend}
    (tmp_path / "native-1.0.tar.gz").write_bytes(tar_bytes(files))
    make_wheel(tmp_path, "app", "1.0", ["native"])
    done = install(f"-f {tmp_path}", "tensorflow==2.3.0", "tqdm", "app")
    assert done.returncode == 2
    for part in ("app (r.txt:4)", "native==1.0 could not be built", reason, "has a wheel"):
        assert part in done.stderr
    assert "spelling" not in done.stderr and "r.txt:3" not in done.stderr
    assert len(done.stderr[done.stderr.index("app (r.txt:4)") :]) < 900


def test_a_package_that_needs_tensorflow_by_name_brings_no_second_one(install):
    done = install("tensorflow-cpu==2.3.0", "needs-tensorflow")
    assert tensorflows(packages(done)) == {"tensorflow": "2.3.0"}


def test_a_folder_is_installed_and_only_its_dependencies_are_locked(install, tmp_path):
    wheel = make_wheel(tmp_path / "my code", "mine", "1.0", ["tqdm"])
    (wheel.parent / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    (wheel.parent / "backend.py").write_text(
        "import os, shutil\ndef build_wheel(folder, *args, **more):\n"
        f"    return os.path.basename(shutil.copy({wheel.name!r}, folder))\n"
    )
    done = install("tensorflow==2.3.0", str(wheel.parent))
    assert packages(done) == {**pins(done.lock), "mine": "1.0"}
    assert "tqdm" in pins(done.lock)
    assert "mine" not in pins(done.lock)


def test_a_private_index_in_the_file_leaves_its_password_nowhere(install, settings, tmp_path):
    with serving(tmp_path / "private") as private:
        make_wheel(private.folder, "ours", "1.0")
        private.password = "hunter2"
        url = private.url.replace("://", "://me:hunter2@")
        twice = (f"-i {settings['PIP_INDEX_URL']}", "--pre", "--only-binary tqdm,six") * 2
        done = install(*twice, f"--extra-index-url {url}", "tensorflow==2.3.0", "ours")
    assert packages(done)["ours"] == "1.0"
    assert "hunter2" not in done.stdout + done.stderr + done.lock.read_text()
    found = subprocess.run(["grep", "-rl", "hunter2", settings["TFRECIPES_HOME"]], stdout=-1)
    assert found.stdout == b""


@pytest.mark.slow
def test_a_tied_package_is_installed_from_its_index_and_again_from_the_lock(
    cli, settings, install, tmp_path
):
    with serving(tmp_path / "private") as private:
        wheel = make_wheel(private.folder, "tqdm", "4.50.0")
        make_wheel(private.folder, "six", "1.15.0")  # Nothing is tied to this one.
        private.password = "hunter2"
        (tmp_path / "pyproject.toml").write_text(
            '[project]\nname = "app"\ndependencies = ["tensorflow==2.3.0", "tqdm"]\n'
            '[tool.uv.sources]\ntqdm = {index = "corp"}\n'
            f'[[tool.uv.index]]\nname = "corp"\nurl = "{private.url}"\nexplicit = true\n'
        )
        login = {"UV_INDEX_CORP_USERNAME": "me", "UV_INDEX_CORP_PASSWORD": "hunter2"}
        flags = ("--requirements", "pyproject.toml", "--export", "lock.txt", "--env", "tied")
        done = cli("install-cpu.install", *flags, "--json", env={**settings, **login}, cwd=tmp_path)
        assert packages(done)["tqdm"] == "4.50.0"
        lock = (tmp_path / "lock.txt").read_text()
        assert "hunter2" not in done.stdout + done.stderr + lock
        assert lock.count("# index:") == 1
        variable = f"TFRECIPES_LOGIN_127_0_0_1_{private.server_port}"
        fresh = {variable: "me:hunter2", "UV_CACHE_DIR": str(tmp_path / "uv")}
        again = install(flag="--lock", content=lock.encode(), env=fresh)
        assert packages(again) == packages(done)
    for each in (done, again):
        installed = Prefix(Path(each.json["prefix"])).site_packages / "tqdm.py"
        assert installed.read_bytes() == zipfile.ZipFile(wheel).read("tqdm.py")
    found = subprocess.run(["grep", "-rl", "hunter2", settings["TFRECIPES_HOME"]], stdout=-1)
    assert found.stdout == b""


@pytest.mark.slow
@pytest.mark.registry
def test_local_packages_leave_nothing_behind_and_an_edit_takes_effect(
    cli, settings, tmp_path, tmp_path_factory
):
    tools = tmp_path_factory.mktemp("tools")
    download = [sys.executable, "-m", "pip", "download", "--no-deps", "--dest", tools]
    subprocess.run([*download, "setuptools==67.8.0", "wheel==0.42.0"], check=True)
    for name in ("live", "copied"):
        (tmp_path / name / name).mkdir(parents=True)
        (tmp_path / name / name / "__init__.py").write_text("VALUE = 1")
        (tmp_path / name / name / "table.txt").write_text("data")
        (tmp_path / name / "MANIFEST.in").write_text(f"include {name}/table.txt")
        (tmp_path / name / "setup.py").write_text(
            "import setuptools\n"
            f"setuptools.setup(name='{name}', packages=['{name}'], include_package_data=True)"
        )
        (tmp_path / name / "pyproject.toml").write_text(
            '[build-system]\nrequires = ["setuptools<68"]\nbuild-backend = "setuptools.build_meta"'
        )
    (tmp_path / "copied" / "build").mkdir()
    (tmp_path / "copied" / "build" / "mine.txt").write_text("kept")
    (tmp_path / "pyproject.toml").write_text(
        '[project]\nname = "app"\ndependencies = ["tensorflow==2.3.0", "live", "copied"]\n'
        """[tool.uv.sources]\ncopied = {path = "copied"}\n"""
        """live = {path = "live", editable = true, marker = "os_name != 'nt'"}\n"""
    )
    before = sorted(tmp_path.rglob("*"))
    flags = ("--requirements", tmp_path / "pyproject.toml", "--env", "local", "--json")
    done = cli("install-cpu.install", *flags, env={**settings, "PIP_FIND_LINKS": str(tools)})
    assert done.returncode == 0, done.stderr
    assert sorted(tmp_path.rglob("*")) == before
    assert (Prefix(Path(done.json["prefix"])).site_packages / "copied" / "table.txt").is_file()
    for name in ("live", "copied"):
        (tmp_path / name / name / "__init__.py").write_text("VALUE = 22")
    code = "import live, copied; print(live.VALUE, copied.VALUE)"
    assert subprocess.check_output([done.json["python"], "-Ic", code], text=True) == "22 1\n"

"""Source packages that need older build tools, with the real uv and a tiny setuptools."""

import zipfile
from pathlib import Path

import pytest

from support import fetch
from support.engine import make_wheel
from support.offline import set_variables
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.model.targets import Target
from tfrecipes.resolve.resolver import NoSolution, Resolver

#: This backend runs setup.py, which sees the version of setuptools, and returns a ready wheel.
BACKEND = """
import glob, shutil, setuptools
class __legacy__:
    def build_wheel(folder, *args, **more):
        exec(open("setup.py").read(), {"SETUPTOOLS": setuptools.VERSION})
        (wheel,) = glob.glob("*.whl")
        shutil.copy(wheel, folder)
        return wheel
"""
SETUPTOOLS = {"36.0": "2017", "44.1.1": "2020", "51.0": "2021", "57.5": "2022", "80.0": "2025"}


class Packages:
    """An index that gives no hashes and no caching headers."""

    def __init__(self, server, folder):
        self.server, self.folder = server, folder

    def add(self, file, data, year):
        (self.server.folder / file).write_bytes(data)
        self.server.days[file] = f"{year}-01-01"

    def wheel(self, name, version, year):
        wheel = make_wheel(self.folder, name, version)
        if name == "setuptools":
            with zipfile.ZipFile(wheel, "a") as archive:
                archive.writestr("setuptools/__init__.py", f"VERSION = {version!r}")
                archive.writestr("setuptools/build_meta.py", BACKEND)
        self.add(wheel.name, wheel.read_bytes(), year)

    def source(self, name, year, setup, requires=()):
        wheel = make_wheel(self.folder, name, "1.0", requires)
        files = {"setup.py": setup.encode(), wheel.name: wheel.read_bytes()}
        data = fetch.tar_bytes({f"{name}-1.0/{path}": each for path, each in files.items()})
        self.add(f"{name}-1.0.tar.gz", data, year)
        return fetch.sha256(data)

    def tools(self):
        for version, year in SETUPTOOLS.items():
            self.wheel("setuptools", version, year)


@pytest.fixture
def packages(index, tmp_path, monkeypatch):
    set_variables(monkeypatch, {**index.variables, "UV_NO_CONFIG": "1"})
    return Packages(index, tmp_path / "wheels")


@pytest.fixture
def resolver(shared_python):
    return Resolver("3.9", Target.of("3.9", "linux-x86_64"), shared_python("3.9"))


def test_each_package_is_built_with_the_tools_of_its_own_time(packages, resolver):
    packages.tools()
    packages.wheel("numpy", "1.0", "2016")
    packages.wheel("numpy", "2.0", "2024")
    digest = packages.source("old", "2021", "assert SETUPTOOLS == '51.0'", ["older (>=1.)"])
    packages.source("older", "2017", "import numpy\nassert numpy.VERSION == '1.0'", ["numpy"])
    lock = resolver.resolve(["old"])
    assert f"old==1.0 \\\n    --hash=sha256:{digest}\n" in lock
    assert "older==1.0 \\" in lock and "numpy==2.0 \\" in lock
    assert "--hash" not in resolver.resolve(["old"], hashes=False)
    assert resolver.built == [
        "old 1.0 was built with setuptools 51.0, of its time: it fails with a current one.",
        "older 1.0 was built with setuptools 44.1.1, the nearest to its time that works here:"
        " its build needs numpy but does not say so.",
    ]


def test_without_dates_it_tries_the_last_setuptools_before_58(packages, resolver):
    packages.tools()
    packages.source("old", "2021", "assert SETUPTOOLS == '57.5'", ["broken"])
    packages.source("broken", "2021", "raise OSError('a header is missing')")
    packages.server.days.clear()
    with pytest.raises(NoSolution, match=r"(?s)broken==1.0 could not be built.*header") as error:
        resolver.resolve(["old"])
    assert error.value.unbuildable == ("broken", "1.0")
    assert resolver.built == [
        "old 1.0 was built with setuptools 57.5: it fails with a current one."
    ]


def test_a_lock_installs_with_an_empty_cache_and_its_hashes_hold(packages, recipe, cli, tmp_path):
    packages.tools()
    ran = tmp_path / "ran"
    setup = f"open({str(ran)!r}, 'w')\nassert SETUPTOOLS == '51.0'"
    digest = packages.source("old", "2021", setup, ["other (>=3.); extra == 'all'"])
    steps = "Step('install', 'Install', (Environment('3.9'), Install(LOCK)))"
    recipe("wrong", steps, lock=f"old==1.0 --hash=sha256:{'0' * 64}\n")
    recipe("right", steps, lock=f"old==1.0 --hash=sha256:{digest}\n")
    assert "Hash mismatch" in cli("wrong").stderr and not ran.exists()
    done = cli("right", "--json")
    assert done.returncode == 0, done.stderr
    assert Prefix(Path(done.json["prefix"])).packages()["old"] == "1.0"
    assert "old 1.0 was built with setuptools 51.0" in done.stdout
    (packages.server.folder / "old-1.0.tar.gz").unlink()
    done = cli("right", "--json", "--env", "second")
    assert Prefix(Path(done.json["prefix"])).packages()["old"] == "1.0"

"""`lock` and `lock --check`, with the real pip-tools and uv."""

import re
import shutil
from dataclasses import replace

import pytest

from support import fetch
from support.engine import make_wheel, serving
from support.releases import pins, platform_wheel
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.envs.records import read_entries
from tfrecipes.model import BadInput, StepFailed
from tfrecipes.resolve import batch, locks
from tfrecipes.resolve.locks import Source
from tfrecipes.system.storage import file_sha256
from tfrecipes.system.work_context import QUIET

pytestmark = pytest.mark.registry
NEEDS = ("native", "maconly; sys_platform == 'darwin'", "linuxonly; sys_platform == 'linux'")
BOUNDS = "top<2  # Version 2 is broken.\n"


@pytest.fixture(scope="module")
def index(tmp_path_factory, shared_python):
    """An index, and a home that got pip-tools from the real one first."""
    root = tmp_path_factory.mktemp("locking")
    with serving(root / "index") as server, pytest.MonkeyPatch.context() as patch:
        for version in ("1.0", "2.0"):
            make_wheel(server.folder, "top", version, NEEDS)
        for name in ("maconly", "linuxonly", "spare"):
            make_wheel(server.folder, name, "1.0")
        platform_wheel(server.folder, "native", "1.0", "macosx_11_0_arm64")
        platform_wheel(server.folder, "native", "2.0", "macosx_14_0_arm64")
        platform_wheel(server.folder, "native", "3.0", "manylinux2014_x86_64")
        patch.setenv("TFRECIPES_HOME", str(root / "home"))
        shared_python("3.9")
        locks.pip_tools("3.9", QUIET)
        server.home = root / "home"
        yield server


def use(index, patch):
    for name, value in {**index.variables, "TFRECIPES_HOME": str(index.home)}.items():
        patch.delenv(name, raising=False) if value is None else patch.setenv(name, value)


def compile_now(folder, python, platform, bounds=BOUNDS, upgrade=False):
    source = Source(folder / "row.in", python, platform)
    source.path.write_text(bounds)
    locks.compile_lock(source, upgrade=upgrade, ctx=QUIET)
    return source


@pytest.fixture(scope="module")
def compiled(index, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        use(index, patch)
        return compile_now(tmp_path_factory.mktemp("mac"), "3.9", "macos12-arm64")


@pytest.fixture
def source(index, compiled, tmp_path, monkeypatch):
    """A copy of a Mac lock that was compiled here."""
    use(index, monkeypatch)
    shutil.copytree(compiled.path.parent, tmp_path / "mine")
    return Source(tmp_path / "mine" / "row.in", compiled.python, compiled.platform)


def test_a_lock_follows_the_targets_markers_and_wheel_tags(source):
    assert pins(source.lock) == {"top": "1.0", "maconly": "1.0", "native": "1.0"}
    assert {file.name: file.version for file in locks.prove(source)} == pins(source.lock)


@pytest.mark.parametrize(
    ("platform", "oldest", "later", "foreign"),
    [
        ("macos12-arm64", "macosx_11_0_arm64", "macosx_26_0_arm64", "macosx_14_0_x86_64"),
        ("linux-x86_64", "manylinux2014_x86_64", "manylinux_2_34_x86_64", "manylinux_2_34_aarch64"),
    ],
)
def test_the_wheels_for_later_systems_are_hashed_too(
    index, source, platform, oldest, later, foreign
):
    name = platform[:5]
    wheels = [platform_wheel(index.folder, name, "1.0", tag) for tag in (oldest, later, foreign)]
    platform_wheel(index.folder, name, "2.0", later)
    lock = compile_now(source.path.parent, "3.9", platform, f"{name}  # Why.\n").lock
    [entry] = read_entries(lock)
    assert (entry.version, set(entry.hashes)) == ("1.0", set(map(file_sha256, wheels[:2])))


@pytest.fixture
def oldest_pip_tools(index, shared_python, monkeypatch):
    shared_python("3.7")
    monkeypatch.setenv("TFRECIPES_HOME", str(index.home))
    locks.pip_tools("3.7", QUIET)


@pytest.mark.needs("x86_64")  # Apple silicon has no Python 3.7.
def test_the_oldest_pip_tools_compiles_too(oldest_pip_tools, source):
    linux = compile_now(source.path.parent, "3.7", "linux-x86_64", upgrade=True)
    assert pins(linux.lock) == {"top": "1.0", "linuxonly": "1.0", "native": "3.0"}


def test_pip_tools_gets_only_the_index(source, monkeypatch):
    monkeypatch.setenv("PIP_CONSTRAINT", "gone.txt")
    linux = compile_now(source.path.parent, "3.9", "linux-x86_64", upgrade=True)
    assert pins(linux.lock) == {"top": "1.0", "linuxonly": "1.0", "native": "3.0"}


def test_versions_stay_until_an_upgrade(source):
    folder, free = source.path.parent, "top  # Mended.\n"
    assert pins(compile_now(folder, "3.9", source.platform, free).lock)["top"] == "1.0"
    assert pins(compile_now(folder, "3.9", source.platform, free, True).lock)["top"] == "2.0"


def test_a_platform_with_no_wheel_fails_and_keeps_the_lock(source):
    before = source.lock.read_bytes()
    with pytest.raises(StepFailed, match="native"):
        compile_now(source.path.parent, "3.9", "linux-arm64")
    assert source.lock.read_bytes() == before


def test_a_package_from_source_has_the_hash_of_its_archive(index, source):
    platform_wheel(index.folder, "archived", "1.0", "win_amd64")
    metadata = b"Metadata-Version: 2.2\nName: archived\nVersion: 1.0\n"
    archive = index.folder / "archived-1.0.tar.gz"
    archive.write_bytes(fetch.tar_bytes({"archived-1.0/PKG-INFO": metadata}))
    source = replace(source, from_source=("archived",))
    source.path.write_text("archived  # Why.\n")
    locks.compile_lock(source, upgrade=True, ctx=QUIET)
    [entry] = read_entries(source.lock)
    assert entry.hashes == (file_sha256(archive),)


@pytest.mark.parametrize("has_an_old_version", [True, False])
def test_a_pin_with_no_wheel_for_the_oldest_python_fails_with_a_fix_that_works(
    index, source, has_an_old_version
):
    name = "runtime" if has_an_old_version else "newcomer"
    wheels = {"2.0": ["cp39-cp39", "cp310-cp310"]}
    if has_an_old_version:
        wheels["1.0"] = ["cp37-cp37m", "cp39-cp39"]
    for version, tags in wheels.items():
        for tag in tags:
            wheel = platform_wheel(index.folder, name, version, "manylinux2014_x86_64")
            wheel.rename(wheel.with_name(wheel.name.replace("py3-none", tag)))
    before = source.lock.read_bytes()
    with pytest.raises(StepFailed, match=f"{name} 2.0 has no wheel for Python 3.7") as error:
        compile_now(source.path.parent, "3.7", "any", f"{name}  # Why.\n")
    assert source.lock.read_bytes() == before

    advice = error.value.problems[0].fix.split("`")[1]
    lines = [name, advice] if has_an_old_version else [name + advice]
    bounds = "".join(f"{line}  # Why.\n" for line in lines)
    assert locks.prove(compile_now(source.path.parent, "3.7", "any", bounds))


def entry(name):
    return rf"(?m)^{name}==.*\n(?: .*\n)*"


@pytest.mark.parametrize(
    ("suffix", "old", "new", "fault"),
    [
        (".in", "<2", "<3", "compiled from other bounds"),
        (".in", "#.*", "", "top<2 has no reason"),
        (".txt", "top==1.0", "top==2.0", "top<2 is wanted"),
        (".txt", entry("native"), "native==1.0\n", "lacks an exact version or a hash"),
        (".txt", r"\Z", "--index-url http://127.0.0.1/simple\n", "names a host"),
    ],
)
def test_faults_that_show_offline(source, suffix, old, new, fault):
    assert not locks.check_offline(source)
    path = source.path.with_suffix(suffix)
    path.write_text(re.sub(old, new, path.read_text()))
    assert fault in " ".join(problem.cause for problem in locks.check_offline(source))


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (entry("maconly"), "", "maconly is needed"),
        (r"\Z", f"spare==1.0 --hash=sha256:{'0' * 64}\n", "nothing needs spare"),
        (entry("native"), f"native==1.0 --hash=sha256:{'0' * 64}\n", "no hash of native"),
        ("native==1.0", "native==2.0", "do not resolve"),
    ],
)
def test_faults_that_only_the_proof_finds(source, old, new, fault):
    source.lock.write_text(re.sub(old, new, source.lock.read_text()))
    assert not locks.check_offline(source)
    with pytest.raises(StepFailed, match=fault):
        locks.prove(source)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_command_checks_a_folder_of_ones_own_however_it_was_saved(cli, source, encoding):
    root = source.path.parent.parent
    folder = shutil.copytree(source.path.parent, root / "constraints" / "mine")
    texts = {
        "row.in": f"# python: 3.9\n# platform: macos12-arm64\n{BOUNDS}",
        "row.txt": source.lock.read_text(),
        "forgotten.txt": "",
    }
    for name, text in texts.items():
        (folder / name).write_bytes(text.replace("\n", "\r\n").encode(encoding))
    done = cli("lock", "mine", "--check", "--json", env={"TFRECIPES_PATH": root})
    results = {lock["name"]: lock["result"] for lock in done.json["locks"]}
    assert results == {"mine/row": "complete", "mine/forgotten.txt": "stray"}
    assert done.returncode == 1


def shipped(folder="", part=""):
    shipped = [lock for recipe in catalogue().recipes.values() for lock in recipe.locks]
    return batch.select(shipped, folder, part)


def test_every_shipped_lock_is_in_step_with_its_bounds():
    outcomes = batch.check_all(shipped(), offline=True, ctx=QUIET)
    assert [outcome for outcome in outcomes if outcome.result != "in step"] == []


def test_rows_are_chosen_by_whole_numbers():
    assert [row.path.stem for row in shipped("install-cpu", "tf2.1")] == [
        "tf2.1.0-py3.7-linux-x86_64"
    ]
    with pytest.raises(BadInput, match="has no locks"):
        shipped("install-gpu")

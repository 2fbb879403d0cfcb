"""Unpacking: whole or not at all, inside its folder, and within its limit."""

import io
import os
import random
import stat
import tarfile
import zipfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.fetch import serving, sha256, tar_bytes
from tfrecipes.engine.actions import perform
from tfrecipes.engine.execution import Execution
from tfrecipes.fetch.archives import unpack
from tfrecipes.model import Download, Ref, StepFailed, Unpack
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tables.profiles import PROFILES

NOISE = random.Random(0).randbytes(3000)
quick = settings(
    derandomize=True, max_examples=60, deadline=None, suppress_health_check=list(HealthCheck)
)


def symlink(target):
    return {"type": tarfile.SYMTYPE, "linkname": target}


def hardlink(target):
    return {"type": tarfile.LNKTYPE, "linkname": target}


def zip_bytes(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        for name, (mode, data) in members.items():
            info = zipfile.ZipInfo(name)
            info.external_attr = mode << 16
            file.writestr(info, data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


@pytest.fixture
def into(tmp_path):
    return tmp_path / "area" / "it's 源码"


@pytest.fixture
def extract(tmp_path, into):
    def run(data, **flags):
        (tmp_path / "archive").write_bytes(data)
        unpack(tmp_path / "archive", into, **flags)

    return run


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz"])
def test_a_tar_keeps_its_programs_links_and_times(extract, into, compression):
    members = {
        "./top/bin/tool": {"data": b"x", "mode": 0o4755, "mtime": 1_000_000},
        "./top/lib/soft": symlink("../bin/tool"),
        "./top/hard": hardlink("./top/bin/tool"),
    }
    extract(tar_bytes(members, compression), strip=1)
    status = (into / "bin/tool").stat()
    assert (stat.S_IMODE(status.st_mode), status.st_mtime) == (0o755, 1_000_000)
    assert (into / "lib/soft").read_bytes() == (into / "hard").read_bytes() == b"x"
    assert os.listdir(into.parent) == [into.name]


def test_a_zip_keeps_its_programs_and_links(extract, into):
    extract(zip_bytes({"工具": (0o755, b"x"), "link": (stat.S_IFLNK, "工具".encode())}))
    assert os.access(into / "工具", os.X_OK) and os.readlink(into / "link") == "工具"


def test_it_is_done_again_only_when_the_archive_or_its_files_change(extract, into):
    data = tar_bytes({"a": b"1"})
    extract(data)
    (into / "built").touch()
    extract(data)
    assert (into / "built").exists()
    (into / "a").write_bytes(b"2")
    extract(data)
    assert (into / "a").read_bytes() == b"1"
    extract(tar_bytes({"b": b"3"}))
    assert os.listdir(into) == ["b"]


REFUSED = {
    "climbs": (tar_bytes({"../escaped": b"x"}), "path outside"),
    "absolute": (tar_bytes({"/proc/escaped": b"x"}), "path outside"),
    "zip climbs": (zip_bytes({"a/../../escaped": (0o644, b"x")}), "path outside"),
    "link climbs": (tar_bytes({"a": b"", "l": symlink("../x")}), "outside the destination"),
    "link absolute": (tar_bytes({"a": b"", "l": symlink("/proc")}), "not safe to unpack"),
    "link leaves and returns": (
        tar_bytes({"a": b"", "l": symlink("../new/a")}),
        "outside the destination",
    ),
    "links together": (
        tar_bytes({"a": b"", "l": symlink("d/up/.."), "d/up": symlink("..")}),
        "outside the destination",
    ),
    "zip link": (
        zip_bytes({"a": (0o644, b""), "l": (stat.S_IFLNK, b"..")}),
        "outside the destination",
    ),
    "through a link": (tar_bytes({"l": symlink(".."), "l/escaped": b"x"}), "through a link"),
    "hard link climbs": (tar_bytes({"h": hardlink("../../archive")}), "path outside"),
    "hard link to nothing": (tar_bytes({"h": hardlink("x")}), "does not hold"),
    "pipe": (tar_bytes({"p": {"type": tarfile.FIFOTYPE}}), "is a special file"),
    "file as folder": (tar_bytes({"a": b"", "a/b": b""}), "file as a folder"),
    "link under a file": (tar_bytes({"a": b"", "a/b": symlink("c")}), "file as a folder"),
    "large tar": (tar_bytes({"a": bytes(2 << 20)}), "limit of 1 MB"),
    "large zip": (zip_bytes({"a": (0o644, bytes(2 << 20))}), "limit of 1 MB"),
    "many files": (tar_bytes({str(n): b"" for n in range(300)}), "limit of 1 MB"),
    "no files": (tar_bytes({}), "holds no files"),
    "web page": (b"<html>Not found</html>", "not a tar or zip"),
    "empty": (b"", "not a tar or zip"),
    "cut between files": (tar_bytes({"a": b"1", "b": b"2"}, "")[:1024], "cut short"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_archive_is_refused_and_the_old_folder_stays(extract, into, case):
    extract(tar_bytes({"old": b"1"}))
    data, words = REFUSED[case]
    with pytest.raises(StepFailed, match=words):
        extract(data, max_mb=1)
    assert os.listdir(into.parent) == [into.name] and os.listdir(into) == ["old"]


def test_what_a_killed_run_left_is_not_mixed_in(extract, into):
    left = into.with_name(f".{into.name}.unpacking") / "new"
    left.mkdir(parents=True)
    (left / "half").touch()
    extract(tar_bytes({"a": b"1"}))
    assert os.listdir(into) == ["a"] and os.listdir(into.parent) == [into.name]


WHOLE = [
    *(tar_bytes({"a": NOISE, "b": NOISE[::-1]}, kind) for kind in ("gz", "bz2", "xz")),
    zip_bytes({"a": (0o644, NOISE), "b": (0o644, NOISE[::-1])}),
]


@quick
@given(st.sampled_from(WHOLE), st.integers(0, 10**6), st.booleans())
def test_damage_is_refused_or_harmless(extract, into, whole, place, cut):
    place %= len(whole)
    rest = b"" if cut else bytes([whole[place] ^ 0x55]) + whole[place + 1 :]
    try:
        extract(whole[:place] + rest)
    except StepFailed:
        return
    assert [(into / name).read_bytes() for name in "ab"] == [NOISE, NOISE[::-1]]


PATHS = st.lists(st.sampled_from(["a", "b", "..", "."]), min_size=1, max_size=3).map("/".join)


@quick
@given(st.dictionaries(PATHS, st.just(b"x") | PATHS.map(symlink) | PATHS.map(hardlink), max_size=4))
def test_nothing_ever_leads_outside(extract, into, members):
    into.parent.mkdir(exist_ok=True)
    try:
        extract(tar_bytes({"file": b"x", **members}))
    except StepFailed:
        assert set(os.listdir(into.parent)) <= {into.name}
        return
    for folder, folders, names in os.walk(into.parent):
        for name in folders + names:
            assert f"{os.path.realpath(f'{folder}/{name}')}/".startswith(f"{into}/")


def test_a_plan_downloads_and_unpacks(tmp_path, into):
    data, archive = tar_bytes({"top/a": b"1"}), Ref("archive")
    run = Execution(PROFILES["linux-cpu"], WorkContext(log=tmp_path / "log"))
    with serving() as server:
        server.files["/a.tgz"] = data
        perform(Download(f"{server.url}/a.tgz", "", archive, executable=True), run)
    perform(Unpack(archive, str(into), strip=1), run)
    assert (into / "a").read_bytes() == b"1" and os.access(run.path(archive), os.X_OK)
    assert run.receipt.as_json()["hashes"] == {"a.tgz": sha256(data)}

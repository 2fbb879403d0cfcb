"""Unpacking tar and zip archives that cannot be trusted to stay in their folder or to be small."""

from __future__ import annotations

import gzip
import lzma
import os
import shutil
import stat
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Literal

from tfrecipes.model import StepFailed
from tfrecipes.system.home import cache
from tfrecipes.system.snapshots import snapshot, unchanged
from tfrecipes.system.storage import exclusive, file_sha256, key_of, read_json, write_json
from tfrecipes.system.work_context import QUIET, WorkContext

_Kind = Literal["file", "folder", "symlink", "hardlink", "special"]
#: What an entry costs at least, so that millions of empty files also reach the limit.
_ENTRY_BYTES = 4096
_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    lzma.LZMAError,
    zlib.error,
    EOFError,
    RuntimeError,  # zipfile's word for a password, or a compression method that it lacks.
    ValueError,
)


@dataclass(frozen=True)
class _Entry:
    name: str
    kind: _Kind
    size: int
    mode: int
    mtime: float
    link: str
    open: Callable[[], IO[bytes] | None]


class _Refused(Exception):
    """The message follows the archive's name in a sentence."""


def unpack(
    archive: Path,
    into: Path,
    *,
    strip: int = 0,
    max_mb: int = 4096,
    ctx: WorkContext = QUIET,
) -> None:
    """Make `into` hold the archive's content. It appears whole or not at all.

    Nothing is done if it was made from the same archive and those files are unchanged; files
    added since do not count. Otherwise it is replaced, so it must be a folder of the tool's own.
    """
    if not archive.is_file():
        raise StepFailed(f"The archive {archive} is not a file.", "Check the path.")
    source = key_of(file_sha256(archive), strip)
    with exclusive(f"the contents of {into}", ctx.reporter.status):
        record = cache("unpacked") / f"{key_of(str(into))}.json"
        made = read_json(record)
        if made.get("source") == source and unchanged(into, made.get("files")):
            return
        ctx.reporter.status(f"Unpacking {archive.name}")
        staging = into.with_name(f".{into.name}.unpacking")
        _remove(staging)
        try:
            (staging / "new").mkdir(parents=True)
            names = _extract(archive, (staging / "new").resolve(), strip, max_mb)
            record.unlink(missing_ok=True)
            if os.path.lexists(into):
                into.rename(staging / "old")
            (staging / "new").rename(into)
        finally:
            _remove(staging)
        write_json(record, {"source": source, "files": snapshot(into, names)})


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def _extract(archive: Path, root: Path, strip: int, max_mb: int) -> list[str]:
    try:
        with archive.open("rb") as stream:
            is_zip = stream.read(4) in (b"PK\x03\x04", b"PK\x05\x06")
        with closing(_zip_entries(archive) if is_zip else _tar_entries(archive)) as entries:
            return _write_all(entries, root, strip, max_mb)
    except _Refused as error:
        raise StepFailed(
            f"The archive {archive.name} {error}.",
            "Nothing was unpacked. Check that it is the right file, from its publisher.",
        ) from None
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # The disk's fault, not the archive's.
            raise
        raise StepFailed(
            f"{archive.name} is damaged, cut short, or not a tar or zip archive: "
            f"{str(error).partition(chr(10))[0]}",
            "Download it again.",
        ) from error


def _write_all(entries: Iterator[_Entry], root: Path, strip: int, max_mb: int) -> list[str]:
    written: list[Path] = []
    # Links are made last, so that nothing is ever written through one.
    symlinks: list[tuple[_Entry, Path]] = []
    room = max_mb << 20
    for entry in entries:
        room -= max(entry.size, _ENTRY_BYTES)
        if room < 0:
            raise _Refused(f"unpacks to more than the limit of {max_mb} MB")
        path = _place(root, entry.name, strip)
        if path == root:
            continue
        if entry.kind == "symlink":
            symlinks.append((entry, path))
            continue
        with _clashes_refused(entry):
            _write(entry, path, root, strip)
        if entry.kind != "folder":
            written.append(path)
    _link_all(symlinks, root)
    if not written:
        raise _Refused("holds no files" + f" below its first {strip} folder(s)" * bool(strip))
    return [str(path.relative_to(root)) for path in written + [path for _, path in symlinks]]


@contextmanager
def _clashes_refused(entry: _Entry) -> Iterator[None]:
    try:
        yield
    except (FileExistsError, NotADirectoryError, IsADirectoryError):
        raise _Refused(f"uses the name of a file as a folder, in {entry.name!r}") from None


def _place(root: Path, name: str, strip: int) -> Path:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise _Refused(f"has a path outside its folder: {name!r}")
    return root.joinpath(*path.parts[strip:])


def _write(entry: _Entry, path: Path, root: Path, strip: int) -> None:
    if entry.kind == "special":
        raise _Refused(f"holds a device or a pipe: {entry.name!r}")
    (path if entry.kind == "folder" else path.parent).mkdir(parents=True, exist_ok=True)
    if entry.kind == "hardlink":
        target = _place(root, entry.link, strip)
        if not target.is_file():
            raise _Refused(f"links {entry.name!r} to {entry.link!r}, which it does not hold")
        if target != path:
            path.unlink(missing_ok=True)
            os.link(target, path)
    elif entry.kind == "file" and (stream := entry.open()):
        with stream, path.open("wb") as file:
            shutil.copyfileobj(stream, file)
        path.chmod(0o755 if entry.mode & 0o100 else 0o644)
        os.utime(path, (entry.mtime, entry.mtime))  # `make` rebuilds by these.


def _link_all(symlinks: list[tuple[_Entry, Path]], root: Path) -> None:
    for entry, path in symlinks:
        if Path(os.path.realpath(path.parent)) != path.parent or os.path.lexists(path):
            raise _Refused(f"writes through a link, at {entry.name!r}")
        with _clashes_refused(entry):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(entry.link)
    for entry, path in symlinks:  # Only now: where one link leads can depend on another.
        climbs = os.path.normpath(path.parent.relative_to(root) / entry.link).split("/")[0]
        if climbs in ("", "..") or not Path(os.path.realpath(path)).is_relative_to(root):
            raise _Refused(f"has a link outside its folder: {entry.name!r} -> {entry.link!r}")


def _tar_entries(archive: Path) -> Generator[_Entry, None, None]:
    with tarfile.open(archive) as tar:
        for item in tar:
            kind: _Kind = "special"
            if item.isreg() or item.isdir():
                kind = "file" if item.isreg() else "folder"
            elif item.issym() or item.islnk():
                kind = "symlink" if item.issym() else "hardlink"
            opener = partial(tar.extractfile, item)
            mtime = min(max(item.mtime, 0), 2**32)
            yield _Entry(item.name, kind, item.size, item.mode, mtime, item.linkname, opener)
        # tarfile takes a cut or damaged header for the end. The real end is a block of zeros,
        # and reading on to the last byte makes the decompressor check its own sum.
        assert tar.fileobj is not None
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("its end marker is missing")
        tar.fileobj.read(1 << 24)


def _zip_entries(archive: Path) -> Generator[_Entry, None, None]:
    with zipfile.ZipFile(archive) as file:
        for item in file.infolist():
            mode = item.external_attr >> 16
            kind: _Kind = "folder" if item.is_dir() else "file"
            link = ""
            if stat.S_ISLNK(mode):
                with file.open(item) as stream:
                    kind, link = "symlink", os.fsdecode(stream.read(1024))
            mtime = time.mktime((*item.date_time, 0, 0, -1))
            opener = partial(file.open, item)
            yield _Entry(item.filename, kind, item.file_size, mode, mtime, link, opener)

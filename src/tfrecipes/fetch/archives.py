"""Unpacking tar and zip archives that cannot be trusted to stay in their folder or to be small."""

from __future__ import annotations

import lzma
import os
import shutil
import stat
import sys
import time
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from tfrecipes.model import StepFailed
from tfrecipes.system.home import cache
from tfrecipes.system.stamps import Stamp, snapshot, unchanged
from tfrecipes.system.storage import exclusive, file_sha256, key_of
from tfrecipes.system.work_context import QUIET, WorkContext

if sys.version_info >= (3, 12):
    import tarfile
else:
    from backports import tarfile

#: The least size counted for an entry, so that millions of empty files also reach the limit.
_ENTRY_BYTES = 4096
_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    lzma.LZMAError,
    zlib.error,
    EOFError,
    KeyError,
    OverflowError,
    RuntimeError,  # zipfile raises this for a password, or a compression method that it lacks.
    ValueError,
)


class _Refused(Exception):
    """An archive was refused. The message follows the archive's name in a sentence."""


def unpack(
    archive: Path,
    into: Path,
    *,
    strip: int = 0,
    max_mb: int = 4096,
    ctx: WorkContext = QUIET,
) -> None:
    """Unpack the archive as the folder `into`, which appears complete or not at all.

    Nothing is done if it was made from the same archive and those files are unchanged; files
    added since do not count. Otherwise it is replaced, so it must be a folder of the tool's own.
    """
    if not archive.is_file():
        raise StepFailed(f"The archive {archive} is not a file.", "Check the path.")
    source = key_of(file_sha256(archive), strip)
    with exclusive(f"the contents of {into}", ctx.reporter.status):
        stamp = Stamp(cache("unpacked") / f"{key_of(str(into))}.json", source=source)
        if unchanged(into, stamp.get("files")):
            return
        ctx.reporter.status(f"Unpacking {archive.name}")
        staging = into.with_name(f".{into.name}.unpacking")
        shutil.rmtree(staging, ignore_errors=True)
        try:
            (staging / "new").mkdir(parents=True)
            names = _extract(archive, (staging / "new").resolve(), strip, max_mb)
            stamp.clear()
            if os.path.lexists(into):
                into.rename(staging / "old")
            (staging / "new").rename(into)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        stamp.write(files=snapshot(into, names))


def _extract(archive: Path, root: Path, strip: int, max_mb: int) -> list[str]:
    """Fill `root`, and return the names of the files and links in it."""
    try:
        with archive.open("rb") as stream:
            is_zip = stream.read(4) in (b"PK\x03\x04", b"PK\x05\x06")
        members = list((_unzip if is_zip else _untar)(archive, root, strip, max_mb))
        # Links are made last, so that nothing is ever written through one.
        _make_links([member for member in members if member.issym()], root)
        if not any(member.isreg() for member in members):
            below = f" below its first {strip} folder(s)" if strip else ""
            raise _Refused(f"holds no files{below}")
        return [member.name for member in members if not member.isdir()]
    except (_Refused, tarfile.FilterError) as error:
        cause = str(error) if isinstance(error, _Refused) else f"is not safe to unpack: {error}"
    except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        cause = f"uses the name of a file as a folder, in {Path(error.filename).name!r}"
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # The disk is at fault, not the archive.
            raise
        raise StepFailed(
            f"{archive.name} is damaged, cut short, or not a tar or zip archive: "
            f"{str(error).partition(chr(10))[0]}",
            "Download it again.",
        ) from error
    raise StepFailed(
        f"The archive {archive.name} {cause}.",
        "Nothing was unpacked. Check that it is the right file, from its publisher.",
    )


def _admitted(
    members: Iterable[tarfile.TarInfo], strip: int, max_mb: int
) -> Iterator[tarfile.TarInfo]:
    """Yield the members, renamed without their first folders, until they pass the size limit."""
    room = max_mb << 20
    for member in members:
        room -= max(member.size, _ENTRY_BYTES)
        if room < 0:
            raise _Refused(f"unpacks to more than the limit of {max_mb} MB")
        member.name = _stripped(member.name, strip)
        if member.islnk():
            member.linkname = _stripped(member.linkname, strip)
        if member.name:
            yield member


def _stripped(name: str, strip: int) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise _Refused(f"has a path outside its folder: {name!r}")
    return "/".join(path.parts[strip:])


def _make_links(links: list[tarfile.TarInfo], root: Path) -> None:
    for link in links:
        path = root / link.name
        if Path(os.path.realpath(path.parent)) != path.parent or os.path.lexists(path):
            raise _Refused(f"writes through a link, at {link.name!r}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(link.linkname)
    for link in links:  # Where one link leads can depend on another, so they are checked last.
        _stripped(os.path.normpath(Path(link.name).parent / link.linkname), 0)
        tarfile.data_filter(link, str(root))


def _untar(archive: Path, root: Path, strip: int, max_mb: int) -> Iterator[tarfile.TarInfo]:
    """Write all members but the symbolic links, and yield every member."""
    with tarfile.open(archive) as tar:
        for member in _admitted(tar, strip, max_mb):
            if member.islnk() and not (root / member.linkname).is_file():
                raise _Refused(f"links to {member.linkname!r}, which it does not hold")
            if not member.issym():
                tar.extract(member, root, set_attrs=not member.islnk(), filter="data")
            yield member
        # tarfile takes a cut or damaged header for the end. The real end is a block of zeros,
        # and reading on to the last byte makes the decompressor check its own sum.
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("its end marker is missing")
        tar.fileobj.read(1 << 24)


def _unzip(archive: Path, root: Path, strip: int, max_mb: int) -> Iterator[tarfile.TarInfo]:
    """Unpack a zip as `_untar` does a tar. zipfile restores no links, permissions or times."""
    with zipfile.ZipFile(archive) as file:
        items = {tarfile.TarInfo(item.filename): item for item in file.infolist()}
        for member, item in items.items():
            member.size = item.file_size
        for member in _admitted(items, strip, max_mb):
            item = items[member]
            mode = item.external_attr >> 16
            if item.is_dir():
                member.type = tarfile.DIRTYPE
                (root / member.name).mkdir(parents=True, exist_ok=True)
            elif stat.S_ISLNK(mode):
                member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(file.read(item))[:1024]
            else:
                item.filename = member.name
                path = file.extract(item, root)
                os.chmod(path, 0o755 if mode & 0o100 else 0o644)
                os.utime(path, (time.mktime((*item.date_time, 0, 0, -1)),) * 2)
            yield member

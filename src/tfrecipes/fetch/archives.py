"""Unpacking tar and zip archives, through Python's standard `data` filter and a size limit."""

from __future__ import annotations

import lzma
import os
import shutil
import stat
import sys
import time
import zipfile
import zlib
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
        # The name is random, so that no link can pass the filter by leaving and coming back in.
        new = staging / os.urandom(4).hex()
        try:
            new.mkdir(parents=True)
            names = _extract(archive, new.resolve(), strip, max_mb)
            stamp.clear()
            if os.path.lexists(into):
                into.rename(staging / "old")
            new.rename(into)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        stamp.write(files=snapshot(into, names))


def _extract(archive: Path, root: Path, strip: int, max_mb: int) -> list[str]:
    """Fill `root`, and return the names of the files and links in it."""
    try:
        with archive.open("rb") as stream:
            is_zip = stream.read(4) in (b"PK\x03\x04", b"PK\x05\x06")
        extraction = _Extraction(root, strip, max_mb)
        if is_zip:
            extraction.unzip(archive)
        else:
            extraction.untar(archive)
        return extraction.finish()
    except _Refused as error:
        cause = str(error)
    except tarfile.FilterError as error:
        cause = f"is not safe to unpack: {error}"
    except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        cause = f"uses the name of a file as a folder, in {Path(error.filename).name!r}"
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # The disk is at fault, not the archive.
            raise
        detail = str(error).partition("\n")[0]
        raise StepFailed(
            f"{archive.name} is damaged, cut short, or not a tar or zip archive: {detail}",
            "Download it again.",
        ) from error
    raise StepFailed(
        f"The archive {archive.name} {cause}.",
        "Nothing was unpacked. Check that it is the right file, from its publisher.",
    )


class _Extraction:
    """Writes one archive under `root`. A zip's entries are described as tar members too."""

    def __init__(self, root: Path, strip: int, max_mb: int) -> None:
        self.root = root
        self.strip = strip
        self.max_mb = max_mb
        self.size = 0
        self.members: list[tarfile.TarInfo] = []

    def untar(self, archive: Path) -> None:
        with tarfile.open(archive) as tar:
            for member in tar:
                if not self._admit(member) or member.issym():
                    continue
                if member.islnk():
                    member.linkname = self._stripped(member.linkname)
                    if not (self.root / member.linkname).is_file():
                        raise _Refused(f"links to {member.linkname!r}, which it does not hold")
                tar.extract(member, self.root, set_attrs=not member.islnk(), filter="data")
            # tarfile takes a cut or damaged header for the end. The real end is a block of zeros,
            # and reading on to the last byte makes the decompressor check its own sum.
            tar.fileobj.seek(tar.offset)
            if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError("its end marker is missing")
            tar.fileobj.read(1 << 24)

    def unzip(self, archive: Path) -> None:
        """Unpack a zip, with the links, permissions and times that zipfile leaves out."""
        with zipfile.ZipFile(archive) as file:
            for item in file.infolist():
                member = tarfile.TarInfo(item.filename)
                member.size = item.file_size
                if not self._admit(member):
                    continue
                mode = item.external_attr >> 16
                if item.is_dir():
                    member.type = tarfile.DIRTYPE
                    (self.root / member.name).mkdir(parents=True, exist_ok=True)
                elif stat.S_ISLNK(mode):
                    member.type = tarfile.SYMTYPE
                    member.linkname = os.fsdecode(file.read(item))[:1024]
                else:
                    item.filename = member.name
                    path = file.extract(item, self.root)
                    os.chmod(path, 0o755 if mode & stat.S_IXUSR else 0o644)
                    modified = time.mktime((*item.date_time, 0, 0, -1))
                    os.utime(path, (modified, modified))

    def finish(self) -> list[str]:
        """Make the symbolic links, and return the names of all files and links."""
        # Links are made last, so that no file is ever written through one.
        links = [member for member in self.members if member.issym()]
        for link in links:
            path = self.root / link.name
            # The filter judges a link by its name, which is wrong if it lies behind another link.
            if Path(os.path.realpath(path.parent)) != path.parent or os.path.lexists(path):
                raise _Refused(f"writes through a link, at {link.name!r}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(link.linkname)
        for link in links:  # A later link can change where an earlier one leads.
            tarfile.data_filter(link, str(self.root))

        if not any(member.isreg() for member in self.members):
            below = f" below its first {self.strip} folder(s)" if self.strip else ""
            raise _Refused(f"holds no files{below}")
        return [member.name for member in self.members if not member.isdir()]

    def _admit(self, member: tarfile.TarInfo) -> bool:
        """Count a member against the limit, and strip its name. Return whether a name is left."""
        self.size += max(member.size, _ENTRY_BYTES)
        if self.size > self.max_mb << 20:
            raise _Refused(f"unpacks to more than the limit of {self.max_mb} MB")
        member.name = self._stripped(member.name)
        if member.name:
            self.members.append(member)
        return bool(member.name)

    def _stripped(self, name: str) -> str:
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts:
            raise _Refused(f"has a path outside its folder: {name!r}")
        return "/".join(path.parts[self.strip :])

"""The binaries of a wheel or an environment, and reading parts of them."""

from __future__ import annotations

import bisect
import os
import re
import struct
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from zlib_ng import zlib_ng

from tfrecipes.envs.prefixes import Prefix
from tfrecipes.model import BadInput

#: The most that one table of a binary may take. TensorFlow's largest is under half of it.
MAX_READ = 96 << 20
#: The largest file in a wheel that is worth inflating. TensorFlow's largest is about 1 GB.
MAX_MEMBER = 4 << 30
#: Small reads lie close together, so each one that misses the cache fetches this much.
_WINDOW = 1 << 15
#: The compressed bytes that the inflater is given at a time.
_INPUT = 1 << 19
#: The inflated bytes between two points from which reading can resume.
_BLOCK = 1 << 21
#: zlib's name for a stream with no header, as a zip file holds it.
_RAW_DEFLATE = -15
_InflateError = cast("type[Exception]", zlib_ng.error)  # Its stub calls it an instance.


class Malformed(Exception):
    """The bytes are not valid in the file's format."""


class Binary(ABC):
    """A file that may contain machine code."""

    def __init__(self, name: str, size: int, origin: Path) -> None:
        #: Its path from the top of its wheel, or from `site-packages`.
        self.name = name
        self.size = size
        #: The wheel or the environment that contains it.
        self.origin = origin

    def read(self, offset: int, size: int) -> bytes:
        """Return exactly `size` bytes, starting at `offset`."""
        if offset < 0 or size < 0 or offset + size > self.size:
            raise Malformed("it points past its own end")
        if size > MAX_READ:
            raise Malformed(f"one of its tables is over the limit of {MAX_READ >> 20} MB")
        data = self._read(offset, size) if size else b""
        if len(data) != size:
            raise Malformed("it is shorter than its recorded size")
        return data

    def unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout)))

    @abstractmethod
    def head(self) -> bytes:
        """Return the first 64 bytes, or the whole of a shorter file, without a costly read."""

    @abstractmethod
    def finish(self) -> None:
        """Verify the file's checksum if it has one, and free the data cached for reading."""

    @contextmanager
    def parsing(self) -> Iterator[None]:
        """Turn damage found inside the block into an error that names this file."""
        try:
            yield
        except (Malformed, struct.error, _InflateError, OSError) as error:
            reason = "a table ends too early" if isinstance(error, struct.error) else error
            raise BadInput(
                f"Cannot read {self.name} in {self.origin}: {reason}.",
                "It is probably damaged. Download or install it again.",
            ) from error

    @abstractmethod
    def _read(self, offset: int, size: int) -> bytes: ...


class Uncompressed(Binary):
    """A binary whose bytes are stored uncompressed in a file."""

    def __init__(self, name: str, size: int, origin: Path, path: Path, start: int = 0) -> None:
        super().__init__(name, size, origin)
        self._path = path
        self._start = start
        self._window_start = 0
        self._window = b""

    def head(self) -> bytes:
        return self._fetch(0, min(64, self.size))

    def finish(self) -> None:
        self._window_start = 0
        self._window = b""

    def _read(self, offset: int, size: int) -> bytes:
        if size > _WINDOW:
            return self._fetch(offset, size)
        skip = offset - self._window_start
        if skip < 0 or skip + size > len(self._window):
            self._window = self._fetch(offset, _WINDOW)
            self._window_start = offset
            skip = 0
        return self._window[skip : skip + size]

    def _fetch(self, offset: int, size: int) -> bytes:
        with self._path.open("rb", buffering=0) as stream:
            stream.seek(self._start + offset)
            return stream.read(size)


class Deflated(Binary):
    """A compressed member of a zip file.

    Deflate can only be read forwards, so the first pass leaves a copy of the inflater's state
    before each block, from which any later read resumes.
    """

    def __init__(self, name: str, info: zipfile.ZipInfo, wheel: Path, start: int) -> None:
        super().__init__(name, info.file_size, wheel)
        self._info = info
        self._packed = Uncompressed(name, info.compress_size, wheel, wheel, start)
        self._reset()

    def head(self) -> bytes:
        packed = self._packed.read(0, min(4096, self._packed.size))
        self._packed.finish()
        return zlib_ng.decompressobj(_RAW_DEFLATE).decompress(packed, 64)

    def finish(self) -> None:
        if self.size:
            self.read(self.size - 1, 1)  # The checksum covers the blocks inflated so far.
        if self._crc != self._info.CRC:
            raise Malformed("its checksum is wrong")
        self._reset()

    def _reset(self) -> None:
        #: Where each block seen so far starts; the last entry is the first block not yet seen.
        self._starts = [0]
        #: For each of those blocks, its position in the compressed bytes and the inflater there.
        self._states: list[tuple[int, Any]] = [(0, zlib_ng.decompressobj(_RAW_DEFLATE))]
        self._crc = 0
        self._cached_index = -1
        self._cached_block = b""

    def _read(self, offset: int, size: int) -> bytes:
        if self.size > MAX_MEMBER:
            raise Malformed(f"it is over the limit of {MAX_MEMBER >> 30} GB")
        parts = []
        while size:
            index = bisect.bisect_right(self._starts, offset) - 1
            skip = offset - self._starts[index]
            part = self._block(index)[skip : skip + size]
            parts.append(part)
            offset += len(part)
            size -= len(part)
        return b"".join(parts)

    def _block(self, index: int) -> bytes:
        if self._cached_index == index:
            return self._cached_block
        position, saved = self._states[index]
        inflater = saved.copy()
        parts = []
        room = _BLOCK
        while room and not inflater.eof:
            packed = self._packed.read(position, min(_INPUT, self._packed.size - position))
            parts.append(inflater.decompress(packed, room))
            position += len(packed) - len(inflater.unconsumed_tail)
            room -= len(parts[-1])
            if not packed:
                break
        block = b"".join(parts)
        if not block:
            raise Malformed("it is shorter than its recorded size")
        is_first_pass = index == len(self._starts) - 1
        if is_first_pass:
            self._crc = zlib_ng.crc32(block, self._crc)
            self._starts.append(self._starts[-1] + len(block))
            self._states.append((position, inflater))
        self._cached_index = index
        self._cached_block = block
        return block


_DOWNLOAD_AGAIN = "Download it again, for example with `pip download --no-deps`."
#: pip installs what is under these folders of a wheel into `site-packages` too.
_DATA = re.compile(r"^[^/]+\.data/(purelib|platlib)/")
#: Files that are never machine code, and are most of any environment.
_SOURCES = (".py", ".pyc", ".pyi", ".h", ".hpp", ".inc", ".txt", ".json", ".td", ".proto")
#: What precedes a member in a zip file: its magic, and the sizes of its name and extra field.
_LOCAL_HEADER = "<4s22xHH"
_ENCRYPTED = 1


class Tree(ABC):
    """A set of files, laid out as they are once installed."""

    def __init__(self, label: str) -> None:
        #: The tree's name in messages.
        self.label = label

    @abstractmethod
    def find(self, name: str) -> Binary | None:
        """Return the file at this path, if there is one."""

    @abstractmethod
    def names(self, folder: str = "") -> Iterator[str]:
        """Yield the paths of all files, or of those under a top-level folder."""

    def candidates(self, folder: str = "") -> Iterator[Binary]:
        """Yield every file that could be machine code."""
        for name in self.names(folder):
            if name.endswith(_SOURCES):
                continue
            binary = self.find(name)
            if binary:
                yield binary


class WheelTree(Tree):
    """A wheel, read without unpacking it."""

    def __init__(self, path: Path) -> None:
        super().__init__(path.name)
        self.path = path
        self._members = {
            _DATA.sub("", info.filename): info for info in _listing(path) if not info.is_dir()
        }
        if not self._members:
            raise BadInput(f"{path} is an empty archive.", _DOWNLOAD_AGAIN)

    def names(self, folder: str = "") -> Iterator[str]:
        return (name for name in self._members if not folder or name.startswith(f"{folder}/"))

    def find(self, name: str) -> Binary | None:
        info = self._members.get(name)
        if info is None:
            return None
        whole = Uncompressed(name, self.path.stat().st_size, self.path, self.path)
        with whole.parsing():
            magic, name_size, extra_size = whole.unpack(_LOCAL_HEADER, info.header_offset)
            if magic != b"PK\3\4":
                raise Malformed("its header is missing")
        start = info.header_offset + struct.calcsize(_LOCAL_HEADER) + name_size + extra_size
        known_method = info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if info.flag_bits & _ENCRYPTED or not known_method:
            raise BadInput(
                f"{name} in {self.path} is encrypted, or packed by another method than deflate.",
                "Pack it again with `python -m wheel pack`.",
            )
        if info.compress_type == zipfile.ZIP_DEFLATED:
            return Deflated(name, info, self.path, start)
        return Uncompressed(name, info.file_size, self.path, self.path, start)

    def metadata(self, file: str, field: str) -> list[str]:
        """Return the values of a field in the wheel's `METADATA` or `WHEEL` file."""
        pattern = re.compile(rf"[^/]+\.dist-info/{file}")
        names = [name for name in self._members if pattern.fullmatch(name)]
        member = self.find(names[0]) if names else None
        if member is None:
            return []
        with member.parsing():
            text = member.read(0, min(member.size, 1 << 16)).decode(errors="replace")
        return re.findall(rf"^{field}: *(.*\S)", text, re.MULTILINE)


class InstalledTree(Tree):
    """A virtualenv's or a conda prefix's packages, with the libraries that conda keeps in `lib`."""

    def __init__(self, prefix: Prefix) -> None:
        super().__init__(prefix.name or str(prefix.path))
        self._prefix = prefix
        self._site = prefix.site_packages

    def find(self, name: str) -> Binary | None:
        path = Path(os.path.normpath(self._site / name))
        if not os.path.isfile(path):
            return None
        return Uncompressed(name, path.stat().st_size, self._prefix.path, path)

    def names(self, folder: str = "") -> Iterator[str]:
        whole_prefix = self._prefix.is_conda and not folder
        top = self._prefix.path / "lib" if whole_prefix else self._site / folder
        seen = set()
        for parent, folders, files in os.walk(top):
            folders[:] = sorted(set(folders) - {"__pycache__", "include"})
            relative = os.path.relpath(parent, self._site)
            for file in sorted(files, reverse=True):  # `libz.so.1.3` before its link `libz.so`.
                path = os.path.join(parent, file)
                real = os.path.realpath(path) if os.path.islink(path) else path
                if real not in seen:
                    seen.add(real)
                    yield file if relative == "." else f"{relative}/{file}"


def _listing(path: Path) -> list[zipfile.ZipInfo]:
    """Return a wheel's members, or say what the file is instead."""
    if path.is_dir():
        raise BadInput(f"{path} is a folder, not a wheel.", "For an environment, use --env.")
    if not path.is_file():
        raise BadInput(f"There is no wheel at {path}.", "Check the path.")
    try:
        with path.open("rb") as stream:
            head = stream.read(64)
    except OSError as error:
        raise BadInput(
            f"Cannot read {path}: {error.strerror}.", "Check its permissions."
        ) from error
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError, struct.error) as error:
        if not head:
            raise BadInput(f"{path} is empty (0 bytes).", _DOWNLOAD_AGAIN) from error
        if head.startswith(b"PK"):
            raise BadInput(
                f"{path} is truncated or damaged: its index is unreadable.", _DOWNLOAD_AGAIN
            ) from error
        what = "a web page" if head.lstrip().startswith(b"<") else "not a zip file"
        raise BadInput(f"{path} is not a wheel: it is {what}.", "Name a .whl file.") from error

"""Random access to a binary, on disk or still compressed in a wheel, in little memory."""

from __future__ import annotations

import bisect
import struct
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from zlib_ng import zlib_ng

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


class Plain(Binary):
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
        self._packed = Plain(name, info.compress_size, wheel, wheel, start)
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

"""The parts of a Linux x86_64 binary that locate its functions and those that run at load.

Functions are found through the unwind table, which stripping leaves in place.
"""

from __future__ import annotations

import bisect
import struct
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from tfrecipes.tools.audit.binaries import MAX_READ, Binary, Malformed

# Constants of the ELF format, by their usual names.
_ET_EXEC = 2
_ET_DYN = 3
_PT_LOAD = 1
_PT_DYNAMIC = 2
_PT_GNU_EH_FRAME = 0x6474E550
_DT_STRTAB = 5
_DT_SYMTAB = 6
_DT_RELA = 7
_DT_RELASZ = 8
_DT_STRSZ = 10
_DT_INIT_ARRAY = 25
_DT_INIT_ARRAYSZ = 27
_R_X86_64_64 = 1
_R_X86_64_RELATIVE = 8
_SHT_PROGBITS = 1
_SHF_EXECINSTR = 4
_RELOCATION_SIZE = 24
_SYMBOL_SIZE = 24

_MACHINES = {3: "x86 (32-bit)", 21: "ppc64", 22: "s390x", 40: "arm", 62: "x86_64", 183: "arm64"}
#: How every x86_64 linker encodes the table: version 1, then pairs of 32-bit offsets.
_TABLE_FORM = b"\x01\x1b\x03\x3b"
_RELOCATION_CHUNK = _RELOCATION_SIZE << 16


class _Segment(NamedTuple):
    #: Where it lies in the file, and where in memory.
    offset: int
    address: int
    size: int


_NO_SEGMENT = _Segment(0, 0, 0)


def architecture(head: bytes) -> str:
    """Return the CPU family of an ELF program or shared library; empty for any other file."""
    if len(head) < 64 or head[:4] != b"\x7fELF":
        return ""
    is_32_bit = head[4] == 1
    is_little_endian = head[5] == 1
    kind, machine = struct.unpack_from("<HH" if is_little_endian else ">HH", head, 16)
    if kind not in (_ET_EXEC, _ET_DYN):
        return ""
    name = _MACHINES.get(machine, "another CPU")
    return "x32" if name == "x86_64" and is_32_bit else name


class Elf:
    """An x86_64 program or shared library."""

    def __init__(self, binary: Binary) -> None:
        self.binary = binary
        table_at, size, count = binary.unpack("<32xQ14xHH", 0)
        if size != 56 or count > 1000:
            raise Malformed("its program headers are of an impossible size")
        self._segments: list[_Segment] = []
        self._dynamic_segment = _NO_SEGMENT
        self._unwind_table = _NO_SEGMENT
        table = binary.read(table_at, size * count)
        for kind, offset, address, length in struct.iter_unpack("<I4xQQ8xQ16x", table):
            segment = _Segment(offset, address, length)
            if kind == _PT_LOAD:
                self._segments.append(segment)
            elif kind == _PT_DYNAMIC:
                self._dynamic_segment = segment
            elif kind == _PT_GNU_EH_FRAME:
                self._unwind_table = segment
        if any(segment.offset + segment.size > binary.size for segment in self._segments):
            raise Malformed("it is truncated")

    def read(self, address: int, size: int) -> bytes:
        """Return the bytes that the loader maps at this address."""
        for offset, start, length in self._segments:
            if start <= address and address + size <= start + length:
                return self.binary.read(offset + address - start, size)
        raise Malformed("it points outside its own segments")

    @property
    def function_count(self) -> int:
        starts, _ = self._index
        return len(starts)

    def bounds(self, functions: Iterable[int]) -> dict[int, tuple[int, int]]:
        """Return the address and size of each given function. They are numbered by address."""
        base = self._unwind_table.address
        starts, frames = self._index
        found = {}
        # Reading in file order inflates each block of a compressed file only once.
        for number in sorted(functions, key=frames.__getitem__):
            frame = base + frames[number]
            start, size = struct.unpack("<8xii", self.read(frame, 16))
            if number + 1 < len(starts):
                size = min(size, starts[number + 1] - starts[number])
            # A record whose own start differs from the table's is in a form that is not read here.
            if frame + 8 + start == base + starts[number] and size > 0:
                found[number] = (base + starts[number], size)
        return found

    def function_at(self, address: int) -> int | None:
        """Return the number of the function that starts at this address."""
        wanted = address - self._unwind_table.address
        starts, _ = self._index
        number = bisect.bisect_left(starts, wanted)
        return number if number < len(starts) and starts[number] == wanted else None

    def initialisers(self) -> set[int]:
        """Return the functions in `.init_array`, which run as soon as the file is loaded."""
        start = self._dynamic.get(_DT_INIT_ARRAY, 0)
        size = _round_down(self._dynamic.get(_DT_INIT_ARRAYSZ, 0), 8)
        if not start or not size:
            return set()
        if size > 8 << 20:
            raise Malformed("it has over a million initialisers")
        # Some linkers store the addresses in place; others leave zeros, and a relocation for each.
        addresses = [address for (address,) in struct.iter_unpack("<Q", self.read(start, size))]
        if 0 in addresses:
            addresses += self._relocated(start, size)
        numbers = [self.function_at(address) for address in addresses]
        return {number for number in numbers if number is not None}

    def code_sections(self) -> list[tuple[int, int]]:
        """Return the offset and size of each code section. A stripped file may list none."""
        table_at, size, count = self.binary.unpack("<40xQ10xHH", 0)
        if size != 64 or not count:
            return []
        table = self.binary.read(table_at, size * count)
        sections = []
        for kind, flags, offset, length in struct.iter_unpack("<4xIQ8xQQ24x", table):
            if kind == _SHT_PROGBITS and flags & _SHF_EXECINSTR:
                sections.append((offset, length))
        return sections

    def symbol_names(self) -> bytes:
        """Return the names of all imported and exported symbols, each ended by a zero byte."""
        start = self._dynamic.get(_DT_STRTAB, 0)
        size = self._dynamic.get(_DT_STRSZ, 0)
        return self.read(start, min(size, MAX_READ)) if start else b""

    def _relocated(self, start: int, size: int) -> list[int]:
        """Return the addresses that the loader writes into this range of memory."""
        table = self._dynamic.get(_DT_RELA, 0)
        length = _round_down(self._dynamic.get(_DT_RELASZ, 0), _RELOCATION_SIZE)
        found: list[tuple[int, int]] = []
        for at in range(0, length, _RELOCATION_CHUNK):
            chunk = self.read(table + at, min(_RELOCATION_CHUNK, length - at))
            rows = struct.iter_unpack("<QQq", chunk)
            # This sees every relocation of the library, so it stays one comprehension with no call.
            found += [(info, addend) for where, info, addend in rows if 0 <= where - start < size]

        addresses = []
        symbols = self._dynamic.get(_DT_SYMTAB, 0)
        for info, addend in sorted(found[: size // 8]):
            kind = info & 0xFFFFFFFF
            if kind == _R_X86_64_RELATIVE:
                addresses.append(addend)
            elif kind == _R_X86_64_64:
                symbol = self.read(symbols + _SYMBOL_SIZE * (info >> 32), _SYMBOL_SIZE)
                (address,) = struct.unpack("<8xQ8x", symbol)
                addresses.append(address + addend)
        return addresses

    @cached_property
    def _dynamic(self) -> dict[int, int]:
        """Return the value of each tag in the dynamic section."""
        size = _round_down(min(self._dynamic_segment.size, 1 << 16), 16)
        table = self.binary.read(self._dynamic_segment.offset, size)
        tags: dict[int, int] = {}
        for tag, value in struct.iter_unpack("<QQ", table):
            if not tag:
                break
            tags[tag] = value
        return tags

    @cached_property
    def _index(self) -> tuple[memoryview, memoryview]:
        """Return each function's start and unwind record, as offsets from `.eh_frame_hdr`."""
        offset = self._unwind_table.offset
        table = b""
        if self._unwind_table.size >= 12 and self.binary.read(offset, 4) == _TABLE_FORM:
            (count,) = self.binary.unpack("<I", offset + 8)
            table = self.binary.read(offset + 12, 8 * count)
        # Views, and not lists: only a sample of a large library's functions is ever looked up.
        numbers = memoryview(table).cast("i")
        return numbers[0::2], numbers[1::2]


def _round_down(size: int, unit: int) -> int:
    return size - size % unit

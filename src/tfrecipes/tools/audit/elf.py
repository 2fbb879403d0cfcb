"""The parts of a Linux x86_64 binary that locate its functions and those that run at load.

Functions are found through the unwind table, which stripping leaves in place.
"""

from __future__ import annotations

import bisect
import struct
from collections.abc import Iterable
from functools import cached_property

from tfrecipes.tools.audit.binaries import MAX_READ, Binary, Malformed

_LOAD, _DYNAMIC, _EH_FRAME = 1, 2, 0x6474E550
_STRTAB, _SYMTAB, _RELA, _RELASZ, _STRSZ, _INIT_ARRAY, _INIT_ARRAYSZ = 5, 6, 7, 8, 10, 25, 27
_SYMBOL_ADDRESS, _RELATIVE = 1, 8
_MACHINES = {3: "x86 (32-bit)", 21: "ppc64", 22: "s390x", 40: "arm", 62: "x86_64", 183: "arm64"}
#: How every x86_64 linker encodes the table: version 1, then pairs of 32-bit offsets.
_TABLE_FORM = b"\x01\x1b\x03\x3b"
_RELOCATIONS_A_READ = 24 << 16


def architecture(head: bytes) -> str:
    """Return the CPU family of an ELF program or shared library; empty for any other file."""
    if len(head) < 64 or head[:4] != b"\x7fELF":
        return ""
    kind, machine = struct.unpack_from("<HH" if head[5] == 1 else ">HH", head, 16)
    if kind not in (2, 3):
        return ""
    return "x32" if (machine, head[4]) == (62, 1) else _MACHINES.get(machine, "another CPU")


class Elf:
    """An x86_64 program or shared library."""

    def __init__(self, binary: Binary) -> None:
        self.binary = binary
        table_at, size, count = binary.unpack("<32xQ14xHH", 0)
        if size != 56 or count > 1000:
            raise Malformed("its program headers are of an impossible size")
        headers = list(struct.iter_unpack("<I4xQQ8xQ16x", binary.read(table_at, size * count)))
        self._segments = [header[1:] for header in headers if header[0] == _LOAD]
        self._special = {kind: (offset, address, n) for kind, offset, address, n in headers}
        if any(offset + length > binary.size for offset, _, length in self._segments):
            raise Malformed("it is truncated")

    def read(self, address: int, size: int) -> bytes:
        """Return the bytes that the loader maps at this address."""
        for offset, start, length in self._segments:
            if start <= address and address + size <= start + length:
                return self.binary.read(offset + address - start, size)
        raise Malformed("it points outside its own segments")

    @property
    def function_count(self) -> int:
        return len(self._index[0])

    def bounds(self, functions: Iterable[int]) -> dict[int, tuple[int, int]]:
        """Return the address and size of each given function. They are numbered by address."""
        base, (starts, frames) = self._special.get(_EH_FRAME, (0, 0, 0))[1], self._index
        found = {}
        for number in sorted(functions, key=frames.__getitem__):  # Read in file order.
            frame = base + frames[number]
            start, size = struct.unpack("<8xii", self.read(frame, 16))
            if number + 1 < len(starts):
                size = min(size, starts[number + 1] - starts[number])
            if frame + 8 + start == base + starts[number] and size > 0:
                found[number] = (base + starts[number], size)
        return found

    def function_at(self, address: int) -> int | None:
        """Return the number of the function that starts at this address."""
        wanted, starts = address - self._special.get(_EH_FRAME, (0, 0, 0))[1], self._index[0]
        number = bisect.bisect_left(starts, wanted)
        return number if number < len(starts) and starts[number] == wanted else None

    def initialisers(self) -> set[int]:
        """Return the functions in `.init_array`, which run as soon as the file is loaded."""
        start, size = self._dynamic.get(_INIT_ARRAY, 0), self._dynamic.get(_INIT_ARRAYSZ, 0) & ~7
        if not start or not size:
            return set()
        if size > 8 << 20:
            raise Malformed("it has over a million initialisers")
        # Some linkers store the addresses in place; others leave zeros, and a relocation for each.
        stored = [address for (address,) in struct.iter_unpack("<Q", self.read(start, size))]
        addresses = stored if all(stored) else [*stored, *self._relocated(start, size)]
        return {n for n in map(self.function_at, addresses) if n is not None}

    def code_sections(self) -> list[tuple[int, int]]:
        """Return the offset and size of each code section. A stripped file may list none."""
        table_at, size, count = self.binary.unpack("<40xQ10xHH", 0)
        table = self.binary.read(table_at, size * count) if size == 64 and count else b""
        sections = struct.iter_unpack("<4xIQ8xQQ24x", table)
        return [(at, length) for kind, flags, at, length in sections if kind == 1 and flags & 4]

    def symbol_names(self) -> bytes:
        """Return the names of all imported and exported symbols, each ended by a zero byte."""
        start, size = self._dynamic.get(_STRTAB, 0), self._dynamic.get(_STRSZ, 0)
        return self.read(start, min(size, MAX_READ)) if start else b""

    def _relocated(self, start: int, size: int) -> list[int]:
        table, length = self._dynamic.get(_RELA, 0), self._dynamic.get(_RELASZ, 0) // 24 * 24
        found: list[tuple[int, int]] = []
        for at in range(0, length, _RELOCATIONS_A_READ):
            rows = struct.iter_unpack(
                "<QQq", self.read(table + at, min(_RELOCATIONS_A_READ, length - at))
            )
            found += [(info, addend) for where, info, addend in rows if 0 <= where - start < size]
        addresses = []
        for info, addend in sorted(found[: size // 8]):
            if info & 0xFFFFFFFF == _RELATIVE:
                addresses.append(addend)
            elif info & 0xFFFFFFFF == _SYMBOL_ADDRESS:
                symbol = self.read(self._dynamic.get(_SYMTAB, 0) + 24 * (info >> 32), 24)
                addresses.append(struct.unpack("<8xQ8x", symbol)[0] + addend)
        return addresses

    @cached_property
    def _dynamic(self) -> dict[int, int]:
        offset, _, size = self._special.get(_DYNAMIC, (0, 0, 0))
        tags: dict[int, int] = {}
        for tag, value in struct.iter_unpack(
            "<QQ", self.binary.read(offset, min(size, 1 << 16) & ~15)
        ):
            if not tag:
                break
            tags[tag] = value
        return tags

    @cached_property
    def _index(self) -> tuple[memoryview, memoryview]:
        """Return each function's start and unwind record, as offsets from `.eh_frame_hdr`."""
        offset, _, size = self._special.get(_EH_FRAME, (0, 0, 0))
        table = b""
        if size >= 12 and self.binary.read(offset, 4) == _TABLE_FORM:
            table = self.binary.read(offset + 12, 8 * self.binary.unpack("<I", offset + 8)[0])
        numbers = memoryview(table).cast("i")
        return numbers[0::2], numbers[1::2]

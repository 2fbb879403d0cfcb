"""The parts of a Mach-O file that decide whether it loads: its libraries, imports and exports."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from tfrecipes.tools.audit.binaries import Binary, Malformed

#: The ordinal of an import that may come from any loaded library.
FLAT = -2

_THIN = b"\xcf\xfa\xed\xfe"
_FAT = {b"\xca\xfe\xba\xbe": ">I4xII4x", b"\xca\xfe\xba\xbf": ">I4xQQ8x"}
_ARCHITECTURES = {0x01000007: "x86_64", 0x0100000C: "arm64"}

_LOAD_DYLIB, _ID_DYLIB, _LOAD_WEAK_DYLIB, _RPATH, _REEXPORT_DYLIB = 0xC, 0xD, 0x18, 0x1C, 0x1F
_LAZY_LOAD_DYLIB, _DYLD_INFO, _LOAD_UPWARD_DYLIB, _VERSION_MIN_MACOSX = 0x20, 0x22, 0x23, 0x24
_BUILD_VERSION, _EXPORTS_TRIE, _CHAINED_FIXUPS = 0x32, 0x33, 0x34
_DEPENDS = (_LOAD_DYLIB, _LOAD_WEAK_DYLIB, _REEXPORT_DYLIB, _LAZY_LOAD_DYLIB, _LOAD_UPWARD_DYLIB)
_REQUIRED_BY_DYLD = 0x80000000

# Each limit is hundreds of times what a real plugin has, and makes damaged input fail quickly.
_MAX_COMMANDS = 1 << 20
_MAX_BINDS = 2 << 20
_MAX_IMPORTS = 50_000
_MAX_NAME = 1 << 14


@dataclass(frozen=True)
class Dependency:
    """A library that an image loads."""

    name: str
    #: Whether the image can load without this library.
    weak: bool = False
    #: Whether the library's symbols count as the image's own.
    reexported: bool = False


@dataclass(frozen=True)
class Import:
    """A symbol that dyld must find."""

    symbol: str
    #: The dependency that it comes from, counted from 1; or `FLAT`, or another special value.
    ordinal: int
    #: Whether the image can load without this symbol.
    weak: bool = False


def is_macho(head: bytes) -> bool:
    # A Java class has a fat file's magic, and then a version of 45 or more in place of the count.
    return head[:4] == _THIN or (head[:4] in _FAT and int.from_bytes(head[4:8], "big") < 45)


def slices(binary: Binary) -> dict[str, int]:
    """Return the offset of each 64-bit Mac architecture's code; empty if the file is not Mach-O."""
    head = binary.head()
    if not is_macho(head):
        return {}
    if head[:4] == _THIN:
        found = [(binary.unpack("<I", 4)[0], 0)]
    else:
        layout = _FAT[head[:4]]
        table = binary.read(8, binary.unpack(">I", 4)[0] * struct.calcsize(layout))
        found = [(cpu, start) for cpu, start, _ in struct.iter_unpack(layout, table)]
    return {_ARCHITECTURES[cpu]: start for cpu, start in found[::-1] if cpu in _ARCHITECTURES}


class Image:
    """One architecture of a Mach-O file. Its load commands are read first, the rest on demand."""

    def __init__(self, binary: Binary, start: int = 0) -> None:
        self.binary = binary
        self.install_name = ""
        self.dependencies: list[Dependency] = []
        self.rpaths: list[str] = []
        #: The oldest macOS that it was built for, as `X.Y`; empty if it does not say.
        self.macos = ""
        self._start = start
        self._binds: list[tuple[int, int]] = []
        self._fixups = self._trie_span = (0, 0)
        for kind, command in self._commands():
            self._note(kind, command)

    def imports(self) -> list[Import]:
        """Return the symbols needed from other images, in the order that dyld binds them."""
        if self._fixups[1]:
            found = _chained_imports(self._table(self._fixups, _MAX_BINDS))
        else:
            tables = (self._table(span, _MAX_BINDS) for span in self._binds)
            found = (item for table in tables for item in _bound_imports(table))
        imports: dict[Import, None] = {}
        room = 8 * _MAX_BINDS
        for item in found:
            if item.ordinal > len(self.dependencies):
                raise Malformed("it imports from a library that it does not load")
            room -= 0 if item in imports else len(item.symbol)
            imports[item] = None
            if len(imports) > _MAX_IMPORTS or room < 0:
                raise Malformed(f"its imports are over the limit of {_MAX_IMPORTS:,} or 16 MB")
        return list(imports)

    def export(self, symbol: str) -> Import | None:
        """Return the image's export of a symbol, or None if it has none.

        Ordinal 0 means that the image defines the symbol. Any other ordinal names the dependency
        from which it is re-exported.
        """
        found = find_export(self._trie, symbol)
        if found and found.ordinal > len(self.dependencies):
            raise Malformed("it exports from a library that it does not load")
        return found

    @cached_property
    def _trie(self) -> bytes:
        trie = self.binary.read(self._start + self._trie_span[0], self._trie_span[1])
        self.binary.finish()
        return trie

    def _table(self, span: tuple[int, int], limit: int) -> bytes:
        if span[1] > limit:
            raise Malformed(f"one of its tables is over the limit of {limit >> 20} MB")
        return self.binary.read(self._start + span[0], span[1])

    def _commands(self) -> Iterator[tuple[int, bytes]]:
        magic, count, size = self.binary.unpack("<4s12xII8x", self._start)
        if magic != _THIN:
            raise Malformed("it has no Mach-O header where it says")
        table = self._table((32, size), _MAX_COMMANDS)
        at = 0
        for _ in range(count):
            kind, length = struct.unpack_from("<II", table, at)
            if not 8 <= length <= size - at:
                raise Malformed("a load command has an impossible size")
            yield kind & ~_REQUIRED_BY_DYLD, table[at : at + length]
            at += length

    def _note(self, kind: int, command: bytes) -> None:
        def word(index: int) -> int:
            return int(struct.unpack_from("<I", command, 4 * index)[0])

        if kind in _DEPENDS:
            name = _name(command, word(2))[0]
            self.dependencies.append(
                Dependency(name, kind == _LOAD_WEAK_DYLIB, kind == _REEXPORT_DYLIB)
            )
        elif kind == _ID_DYLIB:
            self.install_name = _name(command, word(2))[0]
        elif kind == _RPATH:
            self.rpaths.append(_name(command, word(2))[0])
        elif kind == _DYLD_INFO:
            # Ordinary binds, then lazy ones. TensorFlow uses RTLD_NOW, so both are resolved at
            # load.
            self._binds = [(word(4), word(5)), (word(8), word(9))]
            self._trie_span = (word(10), word(11))
        elif kind == _EXPORTS_TRIE:
            self._trie_span = (word(2), word(3))
        elif kind == _CHAINED_FIXUPS:
            self._fixups = (word(2), word(3))
        elif kind == _VERSION_MIN_MACOSX or (kind == _BUILD_VERSION and word(2) == 1):
            version = word(3 if kind == _BUILD_VERSION else 2)
            self.macos = f"{version >> 16}.{version >> 8 & 0xFF}"
        if len(self.dependencies) + len(self.rpaths) > 500:
            raise Malformed("it names over 500 libraries and search paths")


def find_export(trie: bytes, symbol: str) -> Import | None:
    """Look a symbol up in an export trie.

    An edge may be empty, and so match beside a longer one: every matching edge is tried.
    """
    name = symbol.encode()
    pending = [(0, 0)] if trie else []
    steps = 2 * len(name) + 16
    while pending:
        steps -= 1
        if steps < 0:
            raise Malformed("its export table has a loop")
        node, matched = pending.pop()
        size, at = _number(trie, node)
        if size and matched == len(name):
            flags, at = _number(trie, at)
            if not flags & 0x08:
                return Import(symbol, 0)
            ordinal, at = _number(trie, at)
            return Import(_name(trie, at)[0] or symbol, ordinal)
        if at + size >= len(trie):
            raise Malformed("its export table ends too early")
        edges, at = trie[at + size], at + size + 1
        for _ in range(edges):
            end = _end_of_name(trie, at)
            edge = trie[at:end]
            child, at = _number(trie, end + 1)
            if name.startswith(edge, matched):
                pending.append((child, matched + len(edge)))
    return None


def _bound_imports(table: bytes) -> Iterator[Import]:
    """Run a stream of bind opcodes, ignoring the addresses."""
    numbers_after = {0x60: 1, 0x70: 1, 0x80: 1, 0xA0: 1, 0xC0: 2}
    at, symbol, ordinal, weak = 0, "", 0, False
    while at < len(table):
        opcode, immediate, at = table[at] & 0xF0, table[at] & 0x0F, at + 1
        if opcode == 0x10:
            ordinal = immediate
        elif opcode == 0x20:
            ordinal, at = _number(table, at)
        elif opcode == 0x30:
            ordinal = immediate - 16 if immediate else 0
        elif opcode == 0x40:
            (symbol, at), weak = _name(table, at), bool(immediate & 1)
        elif 0x90 <= opcode <= 0xC0:
            yield Import(symbol, ordinal, weak)
        elif opcode > 0xD0:
            raise Malformed("it has an unknown bind opcode")
        for _ in range(1 if (opcode, immediate) == (0xD0, 0) else numbers_after.get(opcode, 0)):
            at = _number(table, at)[1]


def _chained_imports(table: bytes) -> Iterator[Import]:
    """Read the import table of chained fixups, which replace bind opcodes from macOS 12."""
    imports_at, names_at, count, form, packed = struct.unpack_from("<8x5I", table)
    if form not in (1, 2, 3) or packed or count > _MAX_IMPORTS:
        raise Malformed("its import table has an unknown format or size")
    layout, bits, name_shift = [("<I", 8, 9), ("<I4x", 8, 9), ("<Q8x", 16, 32)][form - 1]
    for index in range(count):
        (entry,) = struct.unpack_from(layout, table, imports_at + index * struct.calcsize(layout))
        ordinal = entry % (1 << bits)
        if ordinal > (1 << bits) - 16:
            ordinal -= 1 << bits
        name = _name(table, names_at + (entry >> name_shift))[0]
        yield Import(name, ordinal, bool(entry >> bits & 1))


def _number(data: bytes, at: int) -> tuple[int, int]:
    """Return a LEB128 number, and the position after it."""
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise Malformed("a number in its tables has no end")


def _end_of_name(data: bytes, at: int) -> int:
    end = data.find(0, at, at + _MAX_NAME)
    if end < 0:
        raise Malformed("a name in its tables has no end")
    return end


def _name(data: bytes, at: int) -> tuple[str, int]:
    """Return a C string, and the position after it."""
    end = _end_of_name(data, at)
    return data[at:end].decode(errors="backslashreplace"), end + 1

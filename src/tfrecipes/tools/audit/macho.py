"""Mach-O files, and what macOS's loader does with them when TensorFlow opens a plugin.

`Image` reads the parts of a file that decide whether it loads: its libraries, imports and exports.
`Process` finds those libraries and binds those imports, as dyld would.
"""

from __future__ import annotations

import posixpath
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tfrecipes.tools.audit.binaries import Binary, Malformed, Tree

#: The ordinal of an import that may come from any loaded library.
FLAT = -2

_THIN = b"\xcf\xfa\xed\xfe"
#: The layout of an entry in a universal file's table, for 32-bit and for 64-bit offsets.
_FAT = {b"\xca\xfe\xba\xbe": ">I4xII4x", b"\xca\xfe\xba\xbf": ">I4xQQ8x"}
_ARCHITECTURES = {0x01000007: "x86_64", 0x0100000C: "arm64"}

# Load commands.
_LOAD_DYLIB = 0xC
_ID_DYLIB = 0xD
_LOAD_WEAK_DYLIB = 0x18
_RPATH = 0x1C
_REEXPORT_DYLIB = 0x1F
_LAZY_LOAD_DYLIB = 0x20
_DYLD_INFO = 0x22
_LOAD_UPWARD_DYLIB = 0x23
_VERSION_MIN_MACOSX = 0x24
_BUILD_VERSION = 0x32
_EXPORTS_TRIE = 0x33
_CHAINED_FIXUPS = 0x34
_DEPENDS = (_LOAD_DYLIB, _LOAD_WEAK_DYLIB, _REEXPORT_DYLIB, _LAZY_LOAD_DYLIB, _LOAD_UPWARD_DYLIB)
_REQUIRED_BY_DYLD = 0x80000000
_PLATFORM_MACOS = 1
_EXPORT_IS_REEXPORT = 0x08

# Bind opcodes, which are the high half of a byte.
_SET_ORDINAL_IMMEDIATE = 0x10
_SET_ORDINAL_NUMBER = 0x20
_SET_ORDINAL_SPECIAL = 0x30
_SET_SYMBOL = 0x40
_DO_BIND = (0x90, 0xA0, 0xB0, 0xC0)
_THREADED = 0xD0
#: How many numbers follow an opcode, to give addresses and counts that do not matter here.
_NUMBERS_AFTER = {0x60: 1, 0x70: 1, 0x80: 1, 0xA0: 1, 0xC0: 2}

#: For each format of a chained import: its layout, its ordinal's bits, and its name's first bit.
_CHAINED_FORMATS = {1: ("<I", 8, 9), 2: ("<I4x", 8, 9), 3: ("<Q8x", 16, 32)}

# Each limit is hundreds of times what a real plugin has, and makes damaged input fail quickly.
_MAX_COMMANDS = 1 << 20
_MAX_BINDS = 2 << 20
_MAX_IMPORTS = 50_000
_MAX_NAME = 1 << 14

#: A flat import does not name its library, and macOS's libraries are not available to read. So a
#: symbol counts as TensorFlow's if it is C++, or has a prefix of TensorFlow's C API.
_TENSORFLOW = re.compile(r"__Z|_(TF[A-Z]*|SE|SP|TP|TSL|PJRT)_")
#: The exceptions are symbols in `std` or `__cxxabiv1`, global operators, and the type_info of
#: built-in types.
_LIBCXX = re.compile(
    r"__Z(T[A-Z]|GV|Th\w+?_)?(N?[KR]*(S[tabsiod]|10__cxxabiv1)|n[wa]|d[la]|P?K?[a-z]$)"
)
#: The most re-exports to follow for one symbol.
_MAX_REEXPORTS = 64


class _Span(NamedTuple):
    """Where a table lies, from the start of its image."""

    offset: int
    size: int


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
        (cpu,) = binary.unpack("<I", 4)
        return {_ARCHITECTURES[cpu]: 0} if cpu in _ARCHITECTURES else {}
    layout = _FAT[head[:4]]
    (count,) = binary.unpack(">I", 4)
    table = binary.read(8, count * struct.calcsize(layout))
    starts: dict[str, int] = {}
    for cpu, start, _ in struct.iter_unpack(layout, table):
        if cpu in _ARCHITECTURES:
            starts.setdefault(_ARCHITECTURES[cpu], start)
    return starts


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
        self._binds: list[_Span] = []
        self._fixups = _Span(0, 0)
        self._trie_span = _Span(0, 0)
        for kind, command in self._commands():
            self._read_command(kind, command)

    def imports(self) -> list[Import]:
        """Return the symbols needed from other images, in the order that dyld binds them."""
        imports: dict[Import, None] = {}  # An ordered set.
        room = 8 * _MAX_BINDS
        for item in self._all_imports():
            if item.ordinal > len(self.dependencies):
                raise Malformed("it imports from a library that it does not load")
            if item not in imports:
                room -= len(item.symbol)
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

    def _all_imports(self) -> Iterator[Import]:
        """Yield a symbol each time that it is bound."""
        if self._fixups.size:
            yield from _chained_imports(self._table(self._fixups, _MAX_BINDS))
            return
        for span in self._binds:
            yield from _bound_imports(self._table(span, _MAX_BINDS))

    @cached_property
    def _trie(self) -> bytes:
        trie = self.binary.read(self._start + self._trie_span.offset, self._trie_span.size)
        self.binary.finish()
        return trie

    def _table(self, span: _Span, limit: int) -> bytes:
        if span.size > limit:
            raise Malformed(f"one of its tables is over the limit of {limit >> 20} MB")
        return self.binary.read(self._start + span.offset, span.size)

    def _commands(self) -> Iterator[tuple[int, bytes]]:
        magic, count, size = self.binary.unpack("<4s12xII8x", self._start)
        if magic != _THIN:
            raise Malformed("it has no Mach-O header where it says")
        table = self._table(_Span(32, size), _MAX_COMMANDS)
        at = 0
        for _ in range(count):
            kind, length = struct.unpack_from("<II", table, at)
            if not 8 <= length <= size - at:
                raise Malformed("a load command has an impossible size")
            yield kind & ~_REQUIRED_BY_DYLD, table[at : at + length]
            at += length

    def _read_command(self, kind: int, command: bytes) -> None:
        def word(index: int) -> int:
            return int(struct.unpack_from("<I", command, 4 * index)[0])

        def path() -> str:
            name, _ = _name(command, word(2))
            return name

        if kind in _DEPENDS:
            weak = kind == _LOAD_WEAK_DYLIB
            reexported = kind == _REEXPORT_DYLIB
            self.dependencies.append(Dependency(path(), weak, reexported))
        elif kind == _ID_DYLIB:
            self.install_name = path()
        elif kind == _RPATH:
            self.rpaths.append(path())
        elif kind == _DYLD_INFO:
            # Ordinary binds, then lazy ones. TensorFlow uses RTLD_NOW, so both are resolved at
            # load.
            self._binds = [_Span(word(4), word(5)), _Span(word(8), word(9))]
            self._trie_span = _Span(word(10), word(11))
        elif kind == _EXPORTS_TRIE:
            self._trie_span = _Span(word(2), word(3))
        elif kind == _CHAINED_FIXUPS:
            self._fixups = _Span(word(2), word(3))
        elif kind == _VERSION_MIN_MACOSX:
            self.macos = _version(word(2))
        elif kind == _BUILD_VERSION and word(2) == _PLATFORM_MACOS:
            self.macos = _version(word(3))
        if len(self.dependencies) + len(self.rpaths) > 500:
            raise Malformed("it names over 500 libraries and search paths")


def find_export(trie: bytes, symbol: str) -> Import | None:
    """Look a symbol up in an export trie.

    An edge may be empty, and so match beside a longer one: every matching edge is tried.
    """
    name = symbol.encode()
    # Each is a node's position, and how much of the name leads to it.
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
            if not flags & _EXPORT_IS_REEXPORT:
                return Import(symbol, 0)
            ordinal, at = _number(trie, at)
            other_name, _ = _name(trie, at)
            return Import(other_name or symbol, ordinal)
        if at + size >= len(trie):
            raise Malformed("its export table ends too early")
        edges = trie[at + size]
        at += size + 1
        for _ in range(edges):
            end = _end_of_name(trie, at)
            edge = trie[at:end]
            child, at = _number(trie, end + 1)
            if name.startswith(edge, matched):
                pending.append((child, matched + len(edge)))
    return None


def _bound_imports(table: bytes) -> Iterator[Import]:
    """Run a stream of bind opcodes, ignoring the addresses."""
    at = 0
    symbol = ""
    ordinal = 0
    weak = False
    while at < len(table):
        opcode = table[at] & 0xF0
        immediate = table[at] & 0x0F
        at += 1
        numbers = _NUMBERS_AFTER.get(opcode, 0)
        if opcode == _SET_ORDINAL_IMMEDIATE:
            ordinal = immediate
        elif opcode == _SET_ORDINAL_NUMBER:
            ordinal, at = _number(table, at)
        elif opcode == _SET_ORDINAL_SPECIAL:
            ordinal = immediate - 16 if immediate else 0  # Four bits of a negative number.
        elif opcode == _SET_SYMBOL:
            symbol, at = _name(table, at)
            weak = bool(immediate & 1)
        elif opcode in _DO_BIND:
            yield Import(symbol, ordinal, weak)
        elif opcode == _THREADED and immediate == 0:
            numbers = 1  # The size of a table.
        elif opcode > _THREADED:
            raise Malformed("it has an unknown bind opcode")
        for _ in range(numbers):
            _, at = _number(table, at)


def _chained_imports(table: bytes) -> Iterator[Import]:
    """Read the import table of chained fixups, which replace bind opcodes from macOS 12."""
    imports_at, names_at, count, form, packed = struct.unpack_from("<8x5I", table)
    if form not in _CHAINED_FORMATS or packed or count > _MAX_IMPORTS:
        raise Malformed("its import table has an unknown format or size")
    layout, bits, name_shift = _CHAINED_FORMATS[form]
    for index in range(count):
        (entry,) = struct.unpack_from(layout, table, imports_at + index * struct.calcsize(layout))
        ordinal = entry % (1 << bits)
        if ordinal > (1 << bits) - 16:  # The special ordinals are small negative numbers.
            ordinal -= 1 << bits
        name, _ = _name(table, names_at + (entry >> name_shift))
        weak = bool((entry >> bits) & 1)
        yield Import(name, ordinal, weak)


def _version(packed: int) -> str:
    major = packed >> 16
    minor = (packed >> 8) & 0xFF
    return f"{major}.{minor}"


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


class Process:
    """The images that one Python process has loaded, for one architecture."""

    def __init__(self, trees: Sequence[Tree], arch: str) -> None:
        self._trees = trees
        self._arch = arch
        self.images: dict[str, Image] = {}
        #: Each image's dependencies in order. None is a library that is not among the files.
        self._links: dict[Image, list[Image | None]] = {}
        #: Images opened with RTLD_LOCAL. Flat look-ups skip them, but not their dependencies.
        self._hidden: set[Image] = set()
        #: Each library that was not found, after the image that needs it.
        self.missing_libraries: list[tuple[Image, str]] = []

    def open(self, binary: Binary) -> Image:
        """Simulate `dlopen` with RTLD_LOCAL, as TensorFlow opens its own module and each plugin."""
        top = self._load(binary)
        if top is None:
            raise ValueError(f"{binary.name} has no {self._arch} code")
        self._hidden.add(top)
        # Python's own program adds the prefix's `lib` to the search, where conda keeps libraries.
        pending = [(top, ["../.."])]
        for image, inherited in pending:  # The list grows as dependencies are found.
            if image in self._links:
                continue
            rpaths = [_expand_loader_path(image, path) for path in image.rpaths] + inherited
            links = [self._locate(image, needed.name, rpaths) for needed in image.dependencies]
            self._links[image] = links
            for needed, link in zip(image.dependencies, links):
                if link:
                    pending.append((link, rpaths))
                elif not needed.weak and not needed.name.startswith("/"):
                    self.missing_libraries.append((image, needed.name))
        return top

    def lacks(self, image: Image, wanted: Import) -> bool:
        """Return whether binding this import must fail. Imports from macOS are assumed to exist."""
        if wanted.weak:
            return False
        if wanted.ordinal > 0:
            library = self._links[image][wanted.ordinal - 1]
            return library is not None and not self._exports(library, wanted.symbol)
        if wanted.ordinal != FLAT or not is_tensorflows(wanted.symbol):
            return False
        visible = []
        for other in self.images.values():
            if other is image or other not in self._hidden:
                visible.append(other)
        visible.sort(key=lambda other: other.binary.size)  # The largest may never need reading.
        return not any(self._exports(other, wanted.symbol) for other in visible)

    def _exports(self, library: Image, symbol: str) -> bool:
        """Return whether a library defines a symbol, or re-exports it from one that does."""
        pending = [(library, symbol)]
        for image, name in pending:
            with image.binary.parsing():
                found = image.export(name)
            links = self._links[image]
            onward = []
            if found is None:
                for needed, link in zip(image.dependencies, links):
                    if link and needed.reexported:
                        onward.append((link, name))
            elif found.ordinal == 0:
                return True
            else:
                link = links[found.ordinal - 1]
                if link is None:  # It is not among the files, so it is assumed to have the symbol.
                    return True
                onward.append((link, found.symbol))
            if len(pending) < _MAX_REEXPORTS:
                pending += [step for step in onward if step not in pending]
        return False

    def _locate(self, image: Image, name: str, rpaths: Sequence[str]) -> Image | None:
        # An image that is already loaded answers to its install name, wherever the rpaths lead.
        for loaded in self.images.values():
            if loaded.install_name == name:
                return loaded
        if name.startswith("@rpath/"):
            paths = [posixpath.join(rpath, name[len("@rpath/") :]) for rpath in rpaths]
        else:
            paths = [_expand_loader_path(image, name)]
        for path in paths:
            if path.startswith("/"):  # Outside the wheel or the environment.
                continue
            for tree in self._trees:
                binary = tree.find(posixpath.normpath(path))
                found = self._load(binary) if binary else None
                if found:
                    return found
        return None

    def _load(self, binary: Binary) -> Image | None:
        """Return a file's image, or None if it has no code for this architecture."""
        if binary.name not in self.images:
            with binary.parsing():
                start = slices(binary).get(self._arch)
                if start is None:
                    return None
                self.images[binary.name] = Image(binary, start)
        return self.images[binary.name]


def is_tensorflows(symbol: str) -> bool:
    """Return whether a flat import can only come from TensorFlow, and not from macOS."""
    return bool(_TENSORFLOW.match(symbol)) and not _LIBCXX.match(symbol)


def _expand_loader_path(image: Image, path: str) -> str:
    return path.replace("@loader_path", posixpath.dirname(image.binary.name) or ".", 1)

"""Runs the Metal plugin's own graph pass under Unicorn, to see whether it would fuse.

The run starts at `P_Optimize`, and every call out of that function returns at once. Those that
decide its path are answered as the real ones would. The fusion is on if it calls `RunRemapper`.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unicorn import arm64_const as arm
from unicorn import unicorn_const as const
from unicorn import x86_const as x86
from unicorn.unicorn_py3.unicorn import Uc, UcError

from tfrecipes.model import StepFailed

_SEGMENT, _SYMBOLS, _DYNAMIC_SYMBOLS, _STUBS = 0x19, 0x2, 0xB, 0x8
_ARM64 = 0x0100000C
_PAGE = 0x1000
#: Addresses beyond the library's own.
_STACK, _TEXT, _END = 0x7000_0000, 0x7100_0000, 0x7200_0000
_MAX_INSTRUCTIONS = 100_000
#: The longest text that libc++ keeps inside a `std::string`.
_SHORT = 22


@dataclass(frozen=True)
class Library:
    """What the run needs of a Mach-O file with one architecture."""

    is_arm: bool
    #: Each segment's bytes, by its address.
    segments: dict[int, bytes]
    #: Each symbol's and each stub's name, by its address.
    names: dict[int, str]

    @classmethod
    def read(cls, path: Path) -> Library:
        data = path.read_bytes()
        segments, names, stubs = {}, {}, []
        symbols: list[str] = []
        indirect = 0
        for kind, at in _commands(data):
            if kind == _SEGMENT:
                address, start, size, count = struct.unpack_from("<24xQ8xQQ8xI", data, at)
                segments[address] = data[start : start + size]
                table = data[at + 72 : at + 72 + 80 * count]
                sections = struct.iter_unpack("<32xQQ16xIII4x", table)
                stubs += [section for section in sections if section[2] & 0xFF == _STUBS]
            elif kind == _SYMBOLS:
                start, count, strings = struct.unpack_from("<8xIII", data, at)
                table = data[start : start + 16 * count]
                for offset, sort, address in struct.iter_unpack("<IB3xQ", table):
                    first = strings + offset
                    symbols.append(data[first : data.index(0, first)].decode())
                    if sort & 0xEE == 0x0E:  # Defined in a section, and not for a debugger.
                        names[address] = symbols[-1]
            elif kind == _DYNAMIC_SYMBOLS:
                (indirect,) = struct.unpack_from("<56xI", data, at)
        for address, size, _, first, step in stubs:
            indexes = struct.unpack_from(f"<{size // step}I", data, indirect + 4 * first)
            names.update({address + n * step: symbols[index] for n, index in enumerate(indexes)})
        return cls(struct.unpack_from("<4xI", data)[0] == _ARM64, segments, names)

    def function(self, start_of_name: str) -> range:
        starts = [at for at, name in self.names.items() if name.startswith(start_of_name)]
        if not starts:
            raise StepFailed(f"The plugin has no function {start_of_name}.")
        return range(min(starts), min(at for at in self.names if at > min(starts)))


def _commands(data: bytes) -> Iterator[tuple[int, int]]:
    at = 32
    for _ in range(struct.unpack_from("<16xI", data)[0]):
        kind, size = struct.unpack_from("<II", data, at)
        yield kind, at
        at += size


class _Run:
    """One call of `P_Optimize`."""

    def __init__(self, library: Library, variables: Mapping[str, str]) -> None:
        self.library, self.variables = library, variables
        self.calls: list[str] = []
        self.body = library.function("__ZN12metal_plugin10P_OptimizeE")
        self.cpu: Any
        if library.is_arm:
            self.cpu = Uc(const.UC_ARCH_ARM64, const.UC_MODE_ARM)
            self.arguments = (arm.UC_ARM64_REG_X0, arm.UC_ARM64_REG_X1)
            self.result, self.counter = arm.UC_ARM64_REG_X0, arm.UC_ARM64_REG_PC
            self.cpu.reg_write(arm.UC_ARM64_REG_SP, _STACK)
            self.cpu.reg_write(arm.UC_ARM64_REG_LR, _END)
        else:
            self.cpu = Uc(const.UC_ARCH_X86, const.UC_MODE_64)
            self.arguments = (x86.UC_X86_REG_RDI, x86.UC_X86_REG_RSI)
            self.result, self.counter = x86.UC_X86_REG_RAX, x86.UC_X86_REG_RIP
            self.cpu.reg_write(x86.UC_X86_REG_RSP, _STACK - 8)
        size = max(address + len(data) for address, data in library.segments.items())
        self.cpu.mem_map(0, size + -size % _PAGE)
        for address, data in library.segments.items():
            self.cpu.mem_write(address, data)
        self.cpu.mem_map(_STACK - 16 * _PAGE, 17 * _PAGE)
        self.cpu.mem_write(_STACK - 8, struct.pack("<Q", _END))
        for page in (_TEXT, _END):
            self.cpu.mem_map(page, _PAGE)

    def start(self) -> None:
        self.cpu.hook_add(const.UC_HOOK_CODE, self._step)
        self.cpu.emu_start(self.body.start, _END, count=_MAX_INSTRUCTIONS)
        if self.cpu.reg_read(self.counter) != _END:
            raise StepFailed("The plugin's graph pass did not return under emulation.")

    def _step(self, cpu: Any, address: int, size: int, data: object) -> None:
        if address in self.body:
            return
        name = self.library.names[address]
        self.calls.append(name)
        cpu.reg_write(self.result, self._answer(name, *map(cpu.reg_read, self.arguments)))
        if self.library.is_arm:
            back = cpu.reg_read(arm.UC_ARM64_REG_LR)
        else:
            stack = cpu.reg_read(x86.UC_X86_REG_RSP)
            (back,) = struct.unpack("<Q", cpu.mem_read(stack, 8))
            cpu.reg_write(x86.UC_X86_REG_RSP, stack + 8)
        cpu.reg_write(self.counter, back)

    def _answer(self, name: str, first: int, second: int) -> int:
        if name == "_getenv":
            value = self.variables.get(self._string(first).decode())
            if value is None:
                return 0
            self.cpu.mem_write(_TEXT, value.encode()[:_SHORT] + b"\0")
            return _TEXT
        if "basic_string" in name and name.endswith("6assignEPKc"):
            text = self._string(second)
            padded = text.ljust(_SHORT + 1, b"\0")
            if self.library.is_arm:  # Apple's arm64 has libc++'s other layout.
                self.cpu.mem_write(first, padded + bytes([len(text)]))
            else:
                self.cpu.mem_write(first, bytes([len(text) << 1]) + padded)
            return first
        return int("BufferToMessage" in name or "MessageToBuffer" in name)

    def _string(self, address: int) -> bytes:
        return bytes(self.cpu.mem_read(address, 256)).partition(b"\0")[0]


def fusion_is_on(plugin: Path, variables: Mapping[str, str]) -> bool:
    """Whether this `libmetal_plugin.dylib` fuses a graph in a process with these variables."""
    run = _Run(Library.read(plugin), variables)
    try:
        run.start()
    except UcError as error:
        raise StepFailed(f"The plugin's graph pass failed under emulation: {error}") from error
    if run.calls and not any("MessageToBuffer" in name for name in run.calls):
        raise StepFailed("The plugin's graph pass gave up early under emulation.")
    return any("RunRemapper" in name for name in run.calls)

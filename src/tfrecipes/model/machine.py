"""A machine, as far as a recipe needs to know it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

#: Ends the `os_version` of a Linux that runs inside Windows.
ON_WSL = " on WSL 2"


def version_tuple(version: str) -> tuple[int, ...]:
    """Return the leading numbers of a version, for comparing: `"10.13.6"` gives `(10, 13, 6)`."""
    # The cache is on a helper, as its wrapper would hide this signature from type checkers.
    return _numbers(version)


@lru_cache(maxsize=512)
def _numbers(version: str) -> tuple[int, ...]:
    match = re.match(r"\d{1,9}(\.\d{1,9})*", version)
    if match is None:
        return ()
    return tuple(int(part) for part in match[0].split("."))


def minor(version: str) -> str:
    """Return the major and minor parts of a version: `"3.9.18"` gives `"3.9"`."""
    return ".".join(version.split(".")[:2])


def arch_name(name: str) -> str:
    """Return an architecture as `Machine.arch` spells it: `"AMD64"` gives `"x86_64"`."""
    return {"aarch64": "arm64", "amd64": "x86_64"}.get(name.lower(), name.lower())


@dataclass(frozen=True)
class Gpu:
    """A graphics processor. `vendor` is `apple`, `amd`, `intel` or `nvidia`."""

    vendor: str
    name: str
    memory_mb: int = 0
    #: NVIDIA's driver. On Linux, empty means that the card has none that works.
    driver: str = ""
    compute_capability: str = ""


@dataclass(frozen=True)
class Python:
    """A CPython interpreter that was seen to run."""

    version: str
    path: str
    arch: str

    @property
    def minor(self) -> str:
        return minor(self.version)


@dataclass(frozen=True)
class Machine:
    """Facts about one computer. Planning reads nothing else about it."""

    #: `linux`, `macos`, `windows`, or another name that no recipe supports.
    os: str
    #: The version of macOS or Windows, or the Linux distribution's name and version.
    os_version: str
    #: The hardware: `x86_64` or `arm64`, on Linux too.
    arch: str
    #: What this process runs as. It differs from `arch` under Rosetta, and may be `32-bit`.
    process_arch: str
    #: archspec's name for the CPU, such as `haswell` or `m1`.
    cpu: str
    #: Instruction sets, spelled as Linux does: `avx`, `avx2`, `fma`, `sse4_2`.
    cpu_features: frozenset[str]
    cores: int
    memory_gb: float
    #: Free space where the tool keeps its state.
    disk_free_gb: float
    cpu_brand: str = ""
    #: Empty on other systems, and on a Linux with another C library.
    glibc: str = ""
    gpus: tuple[Gpu, ...] = ()
    pythons: tuple[Python, ...] = ()
    #: Versions of compilers and build tools by name. Only `doctor` looks for them.
    tools: Mapping[str, str] = field(default_factory=dict)

    @property
    def python_minors(self) -> frozenset[str]:
        """The `X.Y` of each installed Python that is native to the hardware."""
        return frozenset(python.minor for python in self.pythons if python.arch == self.arch)

    @property
    def wheel_system(self) -> str:
        """The `X.Y` of macOS or of glibc, which decides what wheels install. It may be empty."""
        return minor(self.os_version if self.os == "macos" else self.glibc)

    @property
    def under_rosetta(self) -> bool:
        return self.os == "macos" and self.arch == "arm64" and self.process_arch == "x86_64"

    @property
    def is_wsl(self) -> bool:
        return self.os_version.endswith(ON_WSL)

    def macos_at_least(self, version: str) -> bool:
        padded = (*version_tuple(self.os_version), 0, 0)  # So that 12 is not less than 12.0.
        return self.os == "macos" and padded >= version_tuple(version)

    def gpu(self, *vendors: str) -> Gpu | None:
        """Return the first GPU from one of these vendors, or None."""
        for gpu in self.gpus:
            if gpu.vendor in vendors:
                return gpu
        return None

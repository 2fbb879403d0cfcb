"""The compilers that build TensorFlow, and the flags that they get for a CPU."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from tfrecipes.knowledge.cpus import Cpu, compiler_flags
from tfrecipes.model import WORK, Action, CondaEnvironment, CondaLock, Machine, Probe, Text
from tfrecipes.model.bazel import CopyHeaders

ERA_GCC = "9.5.0"
#: Instruction sets that a compiler uses unasked, once `-march` allows them.
_EMITTED = frozenset(
    {"sse3", "ssse3", "sse4_1", "sse4_2", "sse4a", "popcnt", "movbe", "bmi1", "bmi2"}
    | {"avx", "avx2", "fma", "fma4", "xop", "f16c"}
)


@dataclass(frozen=True)
class Compiler:
    """A C++ compiler, and how a build comes by it."""

    path: Text
    #: What installs or checks it.
    actions: tuple[Action, ...] = ()
    #: Folders that hold its assembler, archiver and linker.
    folders: tuple[Text, ...] = ()
    #: Variables that make Bazel choose it.
    env: Mapping[str, Text] = field(default_factory=dict)
    #: For every file, those of the build's own tools too.
    workarounds: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def era_gcc(python: str) -> Compiler:
    """GCC 9 with glibc 2.17's headers: later ones of either reject the releases before 2.6."""
    prefix = WORK / "compiler"
    own = prefix / "x86_64-conda-linux-gnu"
    gcc = prefix / "bin/x86_64-conda-linux-gnu-gcc"
    # Python.h includes crypt.h and, on Debian, a pyconfig.h among the system's own headers.
    debian = f"x86_64-linux-gnu/python{python}{'m' if python in ('3.6', '3.7') else ''}"
    headers: dict[str, Text] = {
        "crypt.h": prefix / "include/crypt.h",
        debian: f"/usr/include/{debian}",
    }
    actions = (
        CondaEnvironment(CondaLock("toolchain", "gcc9-linux-x86_64"), at=prefix),
        CopyHeaders(own / "sysroot/usr/include", headers),
    )
    return Compiler(gcc, actions, (own / "bin",), {"CC": gcc})


def system_gcc(name: str, *, for_old_release: bool) -> Compiler:
    """The machine's own: `system`, a name in /usr/bin, or a path."""
    name = "gcc" if name.lower() == "system" else name
    path = os.path.abspath(os.path.expanduser(name)) if "/" in name else f"/usr/bin/{name}"
    fix = "Leave --compiler out, and a compiler of the release's era comes from conda-forge."
    probes = [Probe("a compiler", fix, (path, "--version"))]
    if for_old_release:
        probes = [
            Probe(
                "GCC 10 or older (later ones reject this release's sources)",
                fix,
                (path, "-dumpversion"),
                pattern=r"^([\d.]+)",
                at_most="10",
            ),
            Probe(
                "glibc 2.29 or older (2.30's gettid clashes with this release's gRPC)",
                fix,
                (path, "-E", "-dM", "-include", "features.h", "-xc", "/dev/null"),
                pattern=r"__GLIBC_MINOR__ (\d+)",
                at_most="29",
            ),
        ]
    return Compiler(path, tuple(probes), (os.path.dirname(path),), {"CC": path})


def cpu_flags(cpu: Cpu, compiler: str, version: str) -> tuple[str, ...]:
    """Flags for all of the CPU but AVX-512, which 2.1 cannot compile and 2.6 gets wrong."""
    flags = compiler_flags(cpu.name, compiler, version)
    return (*flags, "-mno-avx512f") if "avx512f" in cpu.features else flags


def lacking(machine: Machine, cpu: Cpu) -> list[str]:
    """What a wheel built for `cpu` may use that this machine cannot run."""
    return sorted((cpu.features & _EMITTED) - machine.cpu_features)

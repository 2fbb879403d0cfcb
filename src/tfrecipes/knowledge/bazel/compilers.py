"""The compilers that build TensorFlow, and the flags that they get for a CPU."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from tfrecipes.knowledge.bazel.options import GccOptions
from tfrecipes.knowledge.bazel.pins import Release
from tfrecipes.knowledge.cpus import Cpu, compiler_flags
from tfrecipes.model import (
    WORK,
    Action,
    CondaEnvironment,
    CondaLock,
    Machine,
    Probe,
    Text,
    version_tuple,
)
from tfrecipes.model.bazel import CopyHeaders

#: The version of the GCC that `era_gcc` installs.
ERA_GCC = "9.5.0"
#: Instruction sets that a compiler may use on its own, once `-march` allows them.
_EMITTED = frozenset(
    {"sse3", "ssse3", "sse4_1", "sse4_2", "sse4a", "popcnt", "movbe", "bmi1", "bmi2"}
    | {"avx", "avx2", "fma", "fma4", "xop", "f16c"}
)


@dataclass(frozen=True)
class Compiler:
    """A C++ compiler, and how a build gets it."""

    #: The compiler's executable.
    path: Text
    #: The actions that install or check it. They make the step `compiler`.
    actions: tuple[Action, ...] = ()
    #: Folders that hold its assembler, archiver and linker.
    folders: tuple[Text, ...] = ()
    #: Variables that make Bazel choose it.
    env: Mapping[str, Text] = field(default_factory=dict)
    #: Compiler flags for every file, including those of the build's own tools.
    workarounds: tuple[str, ...] = ()
    #: Sentences to print with the result.
    notes: tuple[str, ...] = ()


def gcc_for(release: Release, options: GccOptions, python: str) -> Compiler:
    """Return the GCC that `--compiler` names, or else GCC 9 from conda-forge.

    For a pinned release before 2.6, the user's compiler is refused if it is too new.
    """
    if not options.compiler:
        return era_gcc(python)
    is_old = release.is_chosen(options) and version_tuple(release.version) < (2, 6)
    return system_gcc(options.compiler, for_old_release=is_old)


def era_gcc(python: str) -> Compiler:
    """Return GCC 9 with glibc 2.17's headers, from conda-forge, to build for a Python (`X.Y`).

    Later versions of either reject the sources of the releases before 2.6.
    """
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
    """Return a GCC that the machine has: `system`, a name in /usr/bin, or an absolute path.

    With `for_old_release`, it must be GCC 10 or older with glibc 2.29 or older.
    """
    name = "gcc" if name.lower() == "system" else name
    path = name if "/" in name else f"/usr/bin/{name}"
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
    return Compiler(path, tuple(probes), (str(PurePosixPath(path).parent),), {"CC": path})


def cpu_flags(cpu: Cpu, compiler: str, version: str) -> tuple[str, ...]:
    """Return the flags that make this version of `gcc` or `apple-clang` target the CPU.

    AVX-512 is left out, because TensorFlow 2.1 cannot compile with it and 2.6 gets it wrong.
    """
    flags = compiler_flags(cpu.name, compiler, version)
    return (*flags, "-mno-avx512f") if "avx512f" in cpu.features else flags


def lacking(machine: Machine, cpu: Cpu) -> list[str]:
    """Return the features that a wheel built for `cpu` may use and this machine lacks."""
    return sorted((cpu.features & _EMITTED) - machine.cpu_features)

"""The compilers that build TensorFlow, and the flags that they get for a CPU."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from tfrecipes.knowledge.bazel.options import GccOptions
from tfrecipes.knowledge.bazel.release import Release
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
from tfrecipes.tables.cpus import Cpu, compiler_flags
from tfrecipes.tables.eras import Era

#: The version of the GCC that `era_gcc` installs.
ERA_GCC = "9.5.0"
#: Where a compiler from conda-forge is installed, and its folder of binutils and system headers.
_PREFIX = WORK / "compiler"
_TARGET = _PREFIX / "x86_64-conda-linux-gnu"
_OWN_COMPILER = "Leave --compiler out, and a compiler of the release's era comes from conda-forge."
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
    #: `gcc` or `clang`, and the version to choose its flags for. Only Linux builds read them.
    family: str = "gcc"
    version: str = ERA_GCC


def gcc_for(release: Release, options: GccOptions, python: str) -> Compiler:
    """Return the compiler that `--compiler` names, or else the era's own from conda-forge.

    That is GCC 9 up to 2.12, and clang after it. The user's compiler is refused if it is outside
    the range that can compile the release.
    """
    era = release.era
    if not options.compiler:
        if era.asks_for_clang:
            return era_clang(era.compiler, python)
        return era_gcc(python)

    # Another --ref or --source may be of any release, unless the table of eras has a row for it.
    if release.is_default and not release.is_pinned_source(options):
        return system_gcc(options.compiler, for_old_release=False)
    if version_tuple(release.version) < (2, 6):
        return system_gcc(options.compiler, for_old_release=True)
    return _system_compiler_for(era, options.compiler)


def _system_compiler_for(era: Era, name: str) -> Compiler:
    """Return the user's GCC or clang, with a check that its version can compile the era."""
    # Planning cannot ask the compiler its version, so the flags are for the oldest that is allowed.
    if "clang" in PurePosixPath(name).name:
        family = "clang"
        lowest, highest = era.clang
        version = lowest or "12"
    else:
        family = "gcc"
        lowest, highest = era.gcc
        version = lowest or ERA_GCC

    limits = []
    if lowest:
        limits.append(f"{lowest} or newer")
    if highest:
        limits.append(f"{highest} or older")
    compiler = system_gcc(name, for_old_release=False)
    in_range = Probe(
        what=f"{family} {' and '.join(limits)}".rstrip(),
        fix=_OWN_COMPILER,
        argv=(compiler.path, "-dumpversion"),
        pattern=r"^([\d.]+)",
        at_least=lowest,
        at_most=highest,
    )
    return replace(compiler, actions=(in_range,), family=family, version=version)


def era_clang(lock: str, python: str) -> Compiler:
    """Return a clang from conda-forge, such as `clang18`, with glibc 2.17's headers."""
    clang = _PREFIX / "bin/clang"
    return Compiler(
        path=clang,
        actions=_from_conda(lock, python),
        folders=(_PREFIX / "bin", _TARGET / "bin"),
        env={"CC": clang},
        family="clang",
        version=lock.removeprefix("clang"),
    )


def era_gcc(python: str) -> Compiler:
    """Return GCC 9 with glibc 2.17's headers, from conda-forge, to build for a Python (`X.Y`).

    Later versions of either reject the sources of the releases before 2.6.
    """
    gcc = _PREFIX / "bin/x86_64-conda-linux-gnu-gcc"
    return Compiler(
        path=gcc,
        actions=_from_conda("gcc9", python),
        folders=(_TARGET / "bin",),
        env={"CC": gcc},
    )


def _from_conda(lock: str, python: str) -> tuple[Action, ...]:
    """Return the actions that install a compiler, and give it the headers that Python.h needs."""
    # Python.h includes crypt.h and, on Debian, a pyconfig.h among the system's own headers.
    abi_flag = "m" if python in ("3.6", "3.7") else ""
    debian = f"x86_64-linux-gnu/python{python}{abi_flag}"
    headers: dict[str, Text] = {
        "crypt.h": _PREFIX / "include/crypt.h",
        debian: f"/usr/include/{debian}",
    }
    return (
        CondaEnvironment(CondaLock("toolchain", f"{lock}-linux-x86_64"), at=_PREFIX),
        CopyHeaders(_TARGET / "sysroot/usr/include", headers),
    )


def system_gcc(name: str, *, for_old_release: bool) -> Compiler:
    """Return a GCC that the machine has: `system`, a name in /usr/bin, or an absolute path.

    With `for_old_release`, it must be GCC 10 or older with glibc 2.29 or older.
    """
    if name.lower() == "system":
        name = "gcc"
    path = name if "/" in name else f"/usr/bin/{name}"
    probes: tuple[Probe, ...]
    if for_old_release:
        old_gcc = Probe(
            what="GCC 10 or older (later ones reject this release's sources)",
            fix=_OWN_COMPILER,
            argv=(path, "-dumpversion"),
            pattern=r"^([\d.]+)",
            at_most="10",
        )
        old_glibc = Probe(
            what="glibc 2.29 or older (2.30's gettid clashes with this release's gRPC)",
            fix=_OWN_COMPILER,
            argv=(path, "-E", "-dM", "-include", "features.h", "-xc", "/dev/null"),
            pattern=r"__GLIBC_MINOR__ (\d+)",
            at_most="29",
        )
        probes = (old_gcc, old_glibc)
    else:
        probes = (Probe("a compiler", _OWN_COMPILER, argv=(path, "--version")),)
    folder = str(PurePosixPath(path).parent)
    return Compiler(path, actions=probes, folders=(folder,), env={"CC": path})


def cpu_flags(cpu: Cpu, compiler: str, version: str) -> tuple[str, ...]:
    """Return the flags that make this version of `gcc`, `clang` or `apple-clang` target the CPU.

    Only `clang`, which builds 2.13 and later, may use AVX-512: TensorFlow 2.1 cannot compile with
    it, and 2.6 gets it wrong.
    """
    flags = compiler_flags(cpu.name, compiler, version)
    if "avx512f" in cpu.features and compiler != "clang":
        return (*flags, "-mno-avx512f")
    return flags


def uses_avx512(cpu: Cpu, flags: tuple[str, ...]) -> bool:
    return "avx512f" in cpu.features and "-mno-avx512f" not in flags


def missing_features(machine: Machine, cpu: Cpu, *, avx512: bool = False) -> list[str]:
    """Return the features that a wheel built for `cpu` may use and this machine lacks."""
    used = {name for name in cpu.features if name in _EMITTED}
    if avx512:
        used |= {name for name in cpu.features if "avx512" in name}
    return sorted(used - machine.cpu_features)

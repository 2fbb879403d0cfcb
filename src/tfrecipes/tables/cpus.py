"""CPUs by name: their instruction sets, compiler flags and qemu models, from archspec."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from tfrecipes.model import BadInput, Machine, Unsupported, version_tuple

#: What compilers, qemu and people call the CPUs that archspec knows by the name on the left.
_ALIASES = {
    "x86_64": "amd64 x64 x86-64-v1 k8 opteron-g1",
    "core2": "core2duo conroe merom",
    "nehalem": "corei7",
    "westmere": "xeon-x5670 x5670",
    "sandybridge": "corei7-avx",
    "ivybridge": "core-avx-i",
    "haswell": "core-avx2 haswell-notsx",
    "broadwell": "broadwell-notsx",
    "skylake": "skylake-client kabylake coffeelake cometlake",
    "skylake_avx512": "skylake-server skylake-x",
    "mic_knl": "knl",
    "cascadelake": "cascadelake-server",
    "icelake": "icelake-client icelake-server tigerlake",
    "alderlake": "raptorlake",
    "sapphirerapids": "emeraldrapids",
    "k10": "amdfam10 barcelona phenom opteron-g3",
    "bulldozer": "bdver1 opteron-g4",
    "piledriver": "bdver2 opteron-g5",
    "steamroller": "bdver3",
    "excavator": "bdver4",
    "zen": "zen1 znver1 epyc",
    "zen2": "znver2 epyc-rome",
    "zen3": "znver3 epyc-milan",
    "zen4": "znver4 epyc-genoa",
    "zen5": "znver5",
    "aarch64": "arm64",
    "neoverse_n1": "graviton2",
    "neoverse_v1": "graviton3",
    **{f"m{number}": f"apple-m{number}" for number in range(1, 5)},
}


@dataclass(frozen=True)
class _Extension:
    """A CPU that archspec lacks: one that it has, with one more feature."""

    parent: str
    feature: str
    #: The compiler flag for the feature.
    flag: str


_EXTENDED = {"penryn": _Extension("core2", "sse4_1", "-msse4.1")}
#: qemu's model of each x86 CPU. A CPU that is not listed uses its nearest ancestor's.
_QEMU = {
    "x86_64": "Opteron_G1",
    "x86_64_v2": "Nehalem",
    "x86_64_v3": "Haswell-noTSX",
    "x86_64_v4": "Skylake-Server",
    "nocona": "kvm64",
    "core2": "core2duo",
    "penryn": "Penryn",
    "nehalem": "Nehalem",
    "westmere": "Westmere",
    "sandybridge": "SandyBridge",
    "ivybridge": "IvyBridge",
    "haswell": "Haswell-noTSX",
    "broadwell": "Broadwell-noTSX",
    "skylake": "Skylake-Client",
    "skylake_avx512": "Skylake-Server",
    "cascadelake": "Cascadelake-Server",
    "icelake": "Icelake-Server",
    "k10": "phenom",
    "bulldozer": "Opteron_G4",
    "piledriver": "Opteron_G5",
    "zen": "EPYC",
    "zen2": "EPYC-Rome",
    "zen3": "EPYC-Milan",
}
#: archspec's name for each architecture, and ours.
_FAMILIES = {"x86_64": "x86_64", "aarch64": "arm64"}


@dataclass(frozen=True)
class Cpu:
    """A kind of CPU."""

    #: archspec's name for it.
    name: str
    #: `x86_64` or `arm64`.
    arch: str
    #: Instruction sets, spelled as Linux does: `avx`, `avx2`, `fma`, `sse4_2`, `avx512f`.
    features: frozenset[str]
    #: The value for `qemu-x86_64 -cpu`; empty on arm64. qemu runs no AVX-512, whatever the model.
    qemu: str


def find_cpu(name: str) -> Cpu:
    """Return the CPU of this name or alias, in any letter case and with any separators."""
    spellings = _spellings()
    if _key(name) not in spellings:
        import difflib

        close = difflib.get_close_matches(_key(name)[:40], spellings, n=1, cutoff=0.7)
        hint = f"Did you mean {spellings[close[0]]}? " if close else ""
        raise BadInput(
            f"Unknown CPU {name[:80]!r}.",
            f"{hint}`tfrecipes doctor` names a machine's CPU. Choose from: {', '.join(names())}.",
        )
    return _cpu(spellings[_key(name)])


def target_cpu(name: str, machine: Machine) -> Cpu:
    """Return the CPU that a `--cpu` flag names. No value, or `native`, means the machine's own."""
    if _key(name) not in ("", "native"):
        return find_cpu(name)
    if machine.arch not in _FAMILIES.values():
        raise Unsupported(
            f"Nothing is known of {machine.arch} CPUs.", "Use an x86_64 or arm64 machine."
        )
    if _key(machine.cpu) in _spellings():
        return find_cpu(machine.cpu)
    # The name is from a newer archspec.
    return find_cpu(identify(machine.arch, "", machine.cpu_features))


def names() -> list[str]:
    """Return the name of every CPU, without aliases."""
    return [*_targets(), *_EXTENDED]


def compiler_flags(name: str, compiler: str, version: str) -> tuple[str, ...]:
    """Return flags that use as much of the CPU as the compiler can, and nothing that it lacks.

    `compiler` is `gcc`, `clang` or `apple-clang`. A compiler older than the CPU gets the flags of
    the nearest ancestor that it knows.
    """
    from archspec.cpu import UnsupportedMicroarchitecture

    cpu = find_cpu(name)
    if cpu.name in _EXTENDED:
        extension = _EXTENDED[cpu.name]
        return (*compiler_flags(extension.parent, compiler, version), extension.flag)
    padded = (*version_tuple(version), 0, 0)
    full_version = ".".join(str(number) for number in padded[:3])
    for target in _lineage(cpu.name):
        if compiler not in target.compilers:
            continue
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return tuple(target.optimization_flags(compiler, full_version).split())
        except UnsupportedMicroarchitecture:
            continue
    raise BadInput(
        f"No flags are known for {cpu.name} with {compiler} {version}.",
        "Use a newer gcc, clang or apple-clang.",
    )


def identify(arch: str, vendor: str, features: Iterable[str], part: str = "") -> str:
    """Return the name of the newest CPU whose every instruction set is among `features`.

    `vendor` is archspec's (`GenuineIntel`, `AuthenticAMD`, `ARM`), and `part` an Arm part number.
    """
    present = frozenset(features)
    fitting = []
    for target in _targets().values():
        if _FAMILIES[target.family.name] != arch or not target.features <= present:
            continue
        # Arm's generic levels list no features, so all of them would seem to fit.
        if target.vendor == vendor or target.name.startswith(("x86_64", "aarch64")):
            fitting.append(target)
    if not fitting:
        return arch

    # A virtual CPU may hide a single feature. Its x86-64 level then describes it better.
    levels = [target for target in fitting if target.vendor == "generic"]
    level = max(levels, key=_newness)
    fitting = [target for target in fitting if level.features <= target.features]

    same_part = [target for target in fitting if part and target.cpu_part == part]
    newest = max(same_part or fitting, key=_newness)
    for name, extension in _EXTENDED.items():
        if extension.parent == newest.name and extension.feature in present:
            return name
    return str(newest.name)


def _key(name: str) -> str:
    """Return a name without the letter case and separators in which spellings differ."""
    return re.sub(r"[\s_.-]+", "", name.lower())


def _newness(target: Any) -> tuple[int, int]:
    return len(target.ancestors), len(target.features)


def _capability(target: Any) -> tuple[int, int]:
    return len(target.features), len(target.ancestors)


@cache
def _targets() -> dict[str, Any]:
    from archspec.cpu import TARGETS

    return {name: target for name, target in TARGETS.items() if target.family.name in _FAMILIES}


@cache
def _spellings() -> dict[str, str]:
    """Return each CPU's name by the `_key` of that name and of its aliases."""
    spellings = {}
    for name in names():
        for alias in _ALIASES.get(name, "").split():
            spellings[_key(alias)] = name
    for name in names():  # A real name wins over an alias.
        spellings[_key(name)] = name
    return spellings


def _lineage(name: str) -> list[Any]:
    """Return a CPU and then its ancestors, the most capable first."""
    target = _targets()[name]
    return [target, *sorted(target.ancestors, key=_capability, reverse=True)]


def _cpu(name: str) -> Cpu:
    if name in _EXTENDED:
        extension = _EXTENDED[name]
        parent = _cpu(extension.parent)
        return Cpu(name, parent.arch, parent.features | {extension.feature}, _QEMU[name])
    target = _targets()[name]
    return Cpu(name, _FAMILIES[target.family.name], frozenset(target.features), _qemu_model(name))


def _qemu_model(name: str) -> str:
    for target in _lineage(name):
        if target.name in _QEMU:
            return _QEMU[target.name]
    return ""

"""Describes a machine, and finds what on it would keep TensorFlow from working."""

from __future__ import annotations

from collections.abc import Iterator

from tfrecipes.knowledge.cuda import driver_advice
from tfrecipes.knowledge.macs import LEAVE_ROSETTA, OLDEST_METAL_MACOS, metal_gpu
from tfrecipes.model import Gpu, Machine, Problem, version_tuple
from tfrecipes.tables import releases
from tfrecipes.tools.doctor import windows

#: The instruction sets that decide which builds run, and how fast.
_NOTABLE_FEATURES = (
    *("sse4_1", "sse4_2", "avx", "avx2", "fma", "avx512f", "avx512_bf16", "amx_bf16"),
    *("asimd", "sve", "bf16", "i8mm", "sme"),
)
_LITTLE_MEMORY_GB = 2
_LITTLE_DISK_GB = 5


def describe(machine: Machine) -> list[tuple[str, str]]:
    """Return the report's rows as label and value. A label appears only on its first row."""
    system = {"macos": "macOS ", "windows": "Windows "}.get(machine.os, "") + machine.os_version
    features = " ".join(name for name in _NOTABLE_FEATURES if name in machine.cpu_features)
    pythons = sorted(machine.pythons, key=lambda python: version_tuple(python.version))
    sections = {
        "System": [f"{system}, glibc {machine.glibc}" if machine.glibc else system],
        "Architecture": [f"{machine.arch} hardware, {machine.process_arch} process"],
        "CPU": [f"{machine.cpu_brand} ({machine.cpu}), {machine.cores} cores".strip()],
        "CPU features": [features] if features else [],
        "GPU": [_describe_gpu(gpu) for gpu in machine.gpus],
        "Memory": [f"{machine.memory_gb:g} GB"],
        "Free disk": [f"{machine.disk_free_gb:g} GB"],
        "Pythons": [f"{python.version:8} {python.arch}  {python.path}" for python in pythons],
        "Compilers, tools": [f"{name} {version}" for name, version in machine.tools.items()],
    }
    rows = []
    for label, values in sections.items():
        first, *others = values or ["none found"]
        rows.append((label, first))
        rows += [("", value) for value in others]
    return rows


def check_machine(machine: Machine) -> list[Problem]:
    """Return everything worth telling the machine's owner, errors first."""
    return [
        *_platform(machine),
        *_rosetta(machine),
        *_avx(machine),
        *_nvidia_driver(machine),
        *_metal_macos(machine),
        *windows.system(machine),
        *_memory(machine),
        *_disk(machine),
    ]


def _describe_gpu(gpu: Gpu) -> str:
    details = [gpu.name]
    if gpu.memory_mb:
        details.append(f"{gpu.memory_mb / 1024:.3g} GB")
    if gpu.driver:
        details.append(f"driver {gpu.driver}")
    if gpu.compute_capability:
        details.append(f"compute capability {gpu.compute_capability}")
    return ", ".join(details)


def _platform(machine: Machine) -> Iterator[Problem]:
    if not releases.cpu_wheels(machine.os, machine.arch):
        yield Problem(
            f"No recipe serves {machine.os} on {machine.arch}.",
            releases.SUPPORTED,
            kind="unsupported-platform",
        )
    elif machine.process_arch == "32-bit":
        yield Problem(
            "This is a 32-bit Python, and TensorFlow is built only for 64-bit ones.",
            "Install a 64-bit system and Python.",
            kind="python-32-bit",
        )
    elif machine.os == "linux" and not machine.glibc:
        yield Problem(
            "This Linux has no glibc (Alpine has musl), and every TensorFlow build needs it.",
            "Use a distribution or an image with glibc, such as Debian.",
            kind="no-glibc",
        )


def _rosetta(machine: Machine) -> Iterator[Problem]:
    if machine.under_rosetta:
        yield Problem(
            "This is an x86_64 Python under Rosetta on Apple silicon. It would get Intel's "
            "TensorFlow, which crashes or crawls there and cannot use the GPU.",
            LEAVE_ROSETTA,
            kind="rosetta",
        )


def _avx(machine: Machine) -> Iterator[Problem]:
    # No features at all means that they could not be read.
    if machine.arch == "x86_64" and machine.cpu_features and "avx" not in machine.cpu_features:
        instead = "Use the recommended recipe and not `pip install tensorflow`."
        if machine.os == "windows":
            instead = "Only Linux has builds that do without: see `tfrecipes install-no-avx`."
        yield Problem(
            "The CPU has no AVX, so the official TensorFlow wheels die with `Illegal instruction`.",
            f"{instead} In a virtual machine, first try passing the host's CPU type through.",
            kind="no-avx",
            severity="warning",
        )


def _nvidia_driver(machine: Machine) -> Iterator[Problem]:
    gpu = machine.gpu("nvidia")
    if machine.os == "linux" and gpu and not gpu.driver:
        yield Problem(
            f"There is an NVIDIA card ({gpu.name}), but `nvidia-smi` reaches no driver.",
            f"{driver_advice(machine)} Then run `tfrecipes install-cuda`.",
            kind="nvidia-driver-missing",
            severity="warning",
        )


def _metal_macos(machine: Machine) -> Iterator[Problem]:
    gpu = metal_gpu(machine)
    if gpu and not machine.macos_at_least(OLDEST_METAL_MACOS):
        yield Problem(
            f"TensorFlow's Metal plugin needs macOS {OLDEST_METAL_MACOS} to use the {gpu.name}, "
            f"and this is {machine.os_version}.",
            "Upgrade macOS, then run `tfrecipes install-metal`.",
            kind="macos-too-old-for-metal",
            severity="warning",
        )


def _memory(machine: Machine) -> Iterator[Problem]:
    if 0 < machine.memory_gb < _LITTLE_MEMORY_GB:
        yield Problem(
            f"Only {machine.memory_gb:g} GB of memory can be used, so training may be killed.",
            f"Give the machine or its container at least {_LITTLE_MEMORY_GB} GB.",
            kind="low-memory",
            severity="warning",
        )


def _disk(machine: Machine) -> Iterator[Problem]:
    if machine.disk_free_gb < _LITTLE_DISK_GB:
        yield Problem(
            f"Only {machine.disk_free_gb:g} GB are free where environments are kept.",
            "Run `tfrecipes clean`, or set TFRECIPES_HOME to a folder on a larger disk.",
            kind="low-disk",
            severity="warning",
        )

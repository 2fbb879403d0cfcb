"""Describes a machine, and finds what on it would keep TensorFlow from working."""

from __future__ import annotations

from collections.abc import Iterator

from tfrecipes.knowledge.cuda import driver_advice
from tfrecipes.knowledge.macs import LEAVE_ROSETTA, OLDEST_METAL_MACOS, metal_gpu
from tfrecipes.model import Gpu, Machine, version_tuple
from tfrecipes.model.problems import Finding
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
    return [
        ("" if index else label, value)
        for label, values in sections.items()
        for index, value in enumerate(values or ["none found"])
    ]


def check_machine(machine: Machine) -> list[Finding]:
    """Return everything worth telling the machine's owner, errors first."""
    checks = (
        _platform,
        _rosetta,
        _avx,
        _nvidia_driver,
        _metal_macos,
        windows.system,
        _memory,
        _disk,
    )
    return [finding for check in checks for finding in check(machine)]


def _describe_gpu(gpu: Gpu) -> str:
    details = [gpu.name]
    if gpu.memory_mb:
        details.append(f"{gpu.memory_mb / 1024:.3g} GB")
    if gpu.driver:
        details.append(f"driver {gpu.driver}")
    if gpu.compute_capability:
        details.append(f"compute capability {gpu.compute_capability}")
    return ", ".join(details)


def _platform(machine: Machine) -> Iterator[Finding]:
    if not releases.cpu_wheels(machine.os, machine.arch):
        yield Finding(
            "unsupported-platform",
            "error",
            f"No recipe serves {machine.os} on {machine.arch}.",
            releases.SUPPORTED,
        )
    elif machine.process_arch == "32-bit":
        yield Finding(
            "python-32-bit",
            "error",
            "This is a 32-bit Python, and TensorFlow is built only for 64-bit ones.",
            "Install a 64-bit system and Python.",
        )
    elif machine.os == "linux" and not machine.glibc:
        yield Finding(
            "no-glibc",
            "error",
            "This Linux has no glibc (Alpine has musl), and every TensorFlow build needs it.",
            "Use a distribution or an image with glibc, such as Debian.",
        )


def _rosetta(machine: Machine) -> Iterator[Finding]:
    if machine.under_rosetta:
        yield Finding(
            "rosetta",
            "error",
            "This is an x86_64 Python under Rosetta on Apple silicon. It would get Intel's "
            "TensorFlow, which crashes or crawls there and cannot use the GPU.",
            LEAVE_ROSETTA,
        )


def _avx(machine: Machine) -> Iterator[Finding]:
    # No features at all means that they could not be read.
    if machine.arch == "x86_64" and machine.cpu_features and "avx" not in machine.cpu_features:
        instead = "Use the recommended recipe and not `pip install tensorflow`."
        if machine.os == "windows":
            instead = "Only Linux has builds that do without: see `tfrecipes install-no-avx`."
        yield Finding(
            "no-avx",
            "warning",
            "The CPU has no AVX, so the official TensorFlow wheels die with `Illegal instruction`.",
            f"{instead} In a virtual machine, first try passing the host's CPU type through.",
        )


def _nvidia_driver(machine: Machine) -> Iterator[Finding]:
    gpu = machine.gpu("nvidia")
    if machine.os == "linux" and gpu and not gpu.driver:
        yield Finding(
            "nvidia-driver-missing",
            "warning",
            f"There is an NVIDIA card ({gpu.name}), but `nvidia-smi` reaches no driver.",
            f"{driver_advice(machine)} Then run `tfrecipes install-cuda`.",
        )


def _metal_macos(machine: Machine) -> Iterator[Finding]:
    gpu = metal_gpu(machine)
    if gpu and not machine.macos_at_least(OLDEST_METAL_MACOS):
        yield Finding(
            "macos-too-old-for-metal",
            "warning",
            f"TensorFlow's Metal plugin needs macOS {OLDEST_METAL_MACOS} to use the {gpu.name}, "
            f"and this is {machine.os_version}.",
            "Upgrade macOS, then run `tfrecipes install-metal`.",
        )


def _memory(machine: Machine) -> Iterator[Finding]:
    if 0 < machine.memory_gb < _LITTLE_MEMORY_GB:
        yield Finding(
            "low-memory",
            "warning",
            f"Only {machine.memory_gb:g} GB of memory can be used, so training may be killed.",
            f"Give the machine or its container at least {_LITTLE_MEMORY_GB} GB.",
        )


def _disk(machine: Machine) -> Iterator[Finding]:
    if machine.disk_free_gb < _LITTLE_DISK_GB:
        yield Finding(
            "low-disk",
            "warning",
            f"Only {machine.disk_free_gb:g} GB are free where environments are kept.",
            "Run `tfrecipes clean`, or set TFRECIPES_HOME to a folder on a larger disk.",
        )

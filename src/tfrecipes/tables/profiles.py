"""Typical machines, for `--machine NAME`. They are examples, and not readings of real ones."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tfrecipes.model import Gpu, Machine, Python

# Spelled out so that importing this module does not import archspec. A test compares the two.
_WESTMERE = "aes cx16 lahf_lm mmx pclmulqdq popcnt sse sse2 sse3 sse4_1 sse4_2 ssse3"
_HASWELL = f"{_WESTMERE} abm avx avx2 bmi1 bmi2 f16c fma movbe rdrand xsave"
_SKYLAKE = f"{_HASWELL} adx clflushopt rdseed xsavec xsaveopt"
_NEOVERSE_N1 = (
    "aes asimd asimddp asimdhp asimdrdm atomics cpuid crc32 dcpop evtstrm fp fphp lrcpc pmull "
    "sha1 sha2"
)
_M1 = (
    f"{_NEOVERSE_N1} asimdfhm dcpodp dit fcma flagm flagm2 frint ilrcpc jscvt paca pacg sb sha3 "
    "sha512 ssbs uscat"
)
_M4 = f"{_M1} bf16 bti ecv i8mm sme sme2"


def _features(words: str) -> frozenset[str]:
    return frozenset(words.split())


def _system_python(version: str, arch: str) -> tuple[Python, ...]:
    return (Python(version, "/usr/bin/python3", arch),)


_APPLE = Machine(
    os="macos",
    os_version="14.7.1",
    arch="arm64",
    process_arch="arm64",
    cpu="m1",
    cpu_brand="Apple M1",
    cpu_features=_features(_M1),
    cores=8,
    memory_gb=16,
    disk_free_gb=200,
    gpus=(Gpu("apple", "Apple M1"),),
    pythons=_system_python("3.9.6", "arm64"),
)
_INTEL_MAC = Machine(
    os="macos",
    os_version="13.7.1",
    arch="x86_64",
    process_arch="x86_64",
    cpu="skylake",
    cpu_brand="Intel(R) Core(TM) i7-9750H CPU @ 2.60GHz",
    cpu_features=_features(_SKYLAKE),
    cores=12,
    memory_gb=16,
    disk_free_gb=200,
    gpus=(Gpu("intel", "Intel UHD Graphics 630"), Gpu("amd", "AMD Radeon Pro 5300M", 4096)),
    pythons=_system_python("3.9.6", "x86_64"),
)
_LINUX = Machine(
    os="linux",
    os_version="Ubuntu 24.04",
    arch="x86_64",
    process_arch="x86_64",
    cpu="skylake",
    cpu_brand="Intel(R) Core(TM) i7-8700 CPU @ 3.20GHz",
    cpu_features=_features(_SKYLAKE),
    cores=12,
    memory_gb=32,
    disk_free_gb=200,
    glibc="2.39",
    pythons=_system_python("3.12.3", "x86_64"),
)
_WINDOWS = replace(
    _LINUX,
    os="windows",
    os_version="10.0.26100",
    glibc="",
    pythons=(Python("3.12.10", r"C:\Program Files\Python312\python.exe", "x86_64"),),
)

PROFILES: Mapping[str, Machine] = {
    "m1": _APPLE,
    "m1-rosetta": replace(
        _APPLE,
        process_arch="x86_64",
        pythons=(Python("3.9.18", "/usr/local/bin/python3", "x86_64"),),
    ),
    "m1-big-sur": replace(_APPLE, os_version="11.7.10", pythons=_system_python("3.8.9", "arm64")),
    "m4": replace(
        _APPLE,
        os_version="26.1",
        cpu="m4",
        cpu_brand="Apple M4",
        cpu_features=_features(_M4),
        cores=10,
        memory_gb=24,
        gpus=(Gpu("apple", "Apple M4"),),
    ),
    "intel-mac": _INTEL_MAC,
    "high-sierra-cuda": replace(
        _INTEL_MAC,
        os_version="10.13.6",
        cpu="haswell",
        cpu_brand="Intel(R) Core(TM) i7-4790K CPU @ 4.00GHz",
        cpu_features=_features(_HASWELL),
        cores=8,
        gpus=(Gpu("nvidia", "NVIDIA GeForce GTX 1060 6GB", 6144, compute_capability="6.1"),),
        pythons=(Python("3.7.9", "/usr/local/bin/python3.7", "x86_64"),),
    ),
    "xeon-x5670": replace(
        _LINUX,
        os_version="Ubuntu 20.04",
        cpu="westmere",
        cpu_brand="Intel(R) Xeon(R) CPU X5670 @ 2.93GHz",
        cpu_features=_features(_WESTMERE),
        cores=24,
        memory_gb=48,
        glibc="2.31",
        pythons=(Python("3.9.5", "/usr/bin/python3.9", "x86_64"),),
    ),
    "linux-nvidia": replace(
        _LINUX, gpus=(Gpu("nvidia", "NVIDIA GeForce RTX 3090", 24576, "570.133.07", "8.6"),)
    ),
    "linux-cpu": _LINUX,
    "linux-arm64": replace(
        _LINUX,
        arch="arm64",
        process_arch="arm64",
        cpu="neoverse_n1",
        cpu_brand="Neoverse-N1",
        cpu_features=_features(_NEOVERSE_N1),
        cores=4,
        memory_gb=16,
        pythons=_system_python("3.12.3", "arm64"),
    ),
    "windows-cpu": _WINDOWS,
    "windows-nvidia": replace(
        _WINDOWS, gpus=(Gpu("nvidia", "NVIDIA GeForce RTX 3060", 12288, "572.83", "8.6"),)
    ),
}

"""Reading a Linux machine from /proc, /sys and nvidia-smi."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from tfrecipes.machines.nvidia import Ask, served_gpus
from tfrecipes.model import Gpu, Machine
from tfrecipes.model.machine import ON_WSL
from tfrecipes.tables.cpus import identify
from tfrecipes.tables.gpus import PCI_VENDORS

_ARM_VENDORS = {
    "0x41": "ARM",
    "0x43": "Cavium",
    "0x46": "Fujitsu",
    "0x4e": "Nvidia",
    "0x61": "Apple",
    "0xc0": "Ampere",
}
#: WSL keeps the Windows driver's tools here, which is not on every PATH.
_WSL_NVIDIA_SMI = "usr/lib/wsl/lib/nvidia-smi"


def describe_linux(base: Machine, root: Path, ask: Ask) -> Machine:
    """Fill in `base` from the files under `root`, and from the commands that `ask` runs."""
    cpu = parse_cpuinfo(_read(root / "proc/cpuinfo"))
    features = set(cpu.get("flags", cpu.get("features", "")).split())
    if "pni" in features:  # This is the kernel's name for SSE3.
        features.add("sse3")
    vendor = cpu.get("vendor_id") or _ARM_VENDORS.get(cpu.get("cpu implementer", ""), "")
    total_kb = re.search(r"^MemTotal:\s*([0-9]{1,15})", _read(root / "proc/meminfo"), re.MULTILINE)
    memory = min([int(total_kb[1]) * 1024 if total_kb else 0, *_memory_limits(root)])
    system = parse_os_release(_read(root / "etc/os-release")) or base.os_version
    is_wsl = "microsoft-standard" in _read(root / "proc/sys/kernel/osrelease")
    return replace(
        base,
        os_version=system + ON_WSL if is_wsl else system,
        cpu=identify(base.arch, vendor, features, cpu.get("cpu part", "")),
        cpu_brand=" ".join(cpu.get("model name", "").split()),
        cpu_features=frozenset(features),
        cores=min([base.cores, *_cpu_limits(root)]),
        memory_gb=round(memory / 2**30, 1),
        gpus=_gpus(root, ask),
    )


def parse_cpuinfo(text: str) -> dict[str, str]:
    """Return the first processor's fields, by lower-case name."""
    fields: dict[str, str] = {}
    for line in text.splitlines():
        name, _, value = line.partition(":")
        fields.setdefault(name.strip().lower(), value.strip())
    return fields


def parse_os_release(text: str) -> str:
    pairs = (line.partition("=") for line in text.splitlines())
    fields = {name.strip(): value.strip().strip("\"'") for name, _, value in pairs}
    return f"{fields.get('NAME', '')} {fields.get('VERSION_ID', '')}".strip()


def _gpus(root: Path, ask: Ask) -> tuple[Gpu, ...]:
    """Return the GPUs that NVIDIA's driver reports, then the other PCI GPUs, with no driver."""
    on_bus = list(_pci_gpus(root))
    program = str(root / _WSL_NVIDIA_SMI) if (root / _WSL_NVIDIA_SMI).exists() else "nvidia-smi"
    if served := served_gpus(program, ask):
        return (*served, *(gpu for gpu in on_bus if gpu.vendor != "nvidia"))
    return tuple(on_bus)


def _pci_gpus(root: Path) -> Iterator[Gpu]:
    for device in sorted(root.glob("sys/bus/pci/devices/*")):
        if not _read(device / "class").startswith("0x03"):  # 0x03 is a display controller.
            continue
        maker, model = (_read(device / name).strip() for name in ("vendor", "device"))
        if maker in PCI_VENDORS:
            vendor = PCI_VENDORS[maker]
            yield Gpu(vendor, f"{vendor.upper()} PCI device {maker[2:]}:{model[2:]}")


def _memory_limits(root: Path) -> Iterator[int]:
    for group in _cgroups(root, "memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            yield from _numbers(_read(group / name))


def _cpu_limits(root: Path) -> Iterator[int]:
    for group in _cgroups(root, "cpu"):
        old = f"{_read(group / 'cpu.cfs_quota_us')} {_read(group / 'cpu.cfs_period_us')}"
        numbers = _numbers(_read(group / "cpu.max") or old)
        if len(numbers) == 2:
            yield math.ceil(numbers[0] / numbers[1])


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """Yield this process's cgroup (v1 or v2) and its ancestors, as any may set the limit."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            group = PurePosixPath(path.lstrip("/"))
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            yield from (mount / level for level in (group, *group.parents))


def _numbers(text: str) -> list[int]:
    """Return the positive numbers in `text`, skipping `max` and -1, which mean no limit."""
    return [int(word) for word in text.split() if re.fullmatch("[1-9][0-9]{0,19}", word)]


def _read(path: Path) -> str:
    try:
        with path.open(encoding="utf-8", errors="replace") as stream:
            return stream.read(1 << 14)  # /proc/cpuinfo is slow to read whole on a large machine.
    except (OSError, ValueError):
        return ""

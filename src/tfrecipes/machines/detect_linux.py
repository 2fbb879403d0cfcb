"""Reading a Linux machine from /proc, /sys and nvidia-smi."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from tfrecipes.machines.nvidia import Ask, driver_gpus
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
    # x86 has `flags` and `vendor_id`, where ARM has `features` and `cpu implementer`.
    features = set(cpu.get("flags", cpu.get("features", "")).split())
    if "pni" in features:  # This is the kernel's name for SSE3.
        features.add("sse3")
    vendor = cpu.get("vendor_id") or _ARM_VENDORS.get(cpu.get("cpu implementer", ""), "")

    os_version = parse_os_release(_read(root / "etc/os-release")) or base.os_version
    if "microsoft-standard" in _read(root / "proc/sys/kernel/osrelease"):
        os_version += ON_WSL

    # A container may use less than the machine has.
    cores = min([base.cores, *_cpu_limits(root)])
    memory_bytes = min([_total_memory(root), *_memory_limits(root)])
    return replace(
        base,
        os_version=os_version,
        cpu=identify(base.arch, vendor, features, cpu.get("cpu part", "")),
        cpu_brand=" ".join(cpu.get("model name", "").split()),
        cpu_features=frozenset(features),
        cores=cores,
        memory_gb=round(memory_bytes / 2**30, 1),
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
    """Return the distribution's name and version, such as `Ubuntu 24.04`."""
    fields = {}
    for line in text.splitlines():
        name, _, value = line.partition("=")
        fields[name.strip()] = value.strip().strip("\"'")
    return f"{fields.get('NAME', '')} {fields.get('VERSION_ID', '')}".strip()


def _gpus(root: Path, ask: Ask) -> tuple[Gpu, ...]:
    """Return the GPUs that NVIDIA's driver reports, then the other PCI GPUs, with no driver."""
    nvidia_smi = "nvidia-smi"
    if (root / _WSL_NVIDIA_SMI).exists():
        nvidia_smi = str(root / _WSL_NVIDIA_SMI)
    with_driver = driver_gpus(nvidia_smi, ask)
    on_bus = list(_pci_gpus(root))
    if with_driver:  # The bus lists the same cards, and says less about them.
        on_bus = [gpu for gpu in on_bus if gpu.vendor != "nvidia"]
    return (*with_driver, *on_bus)


def _pci_gpus(root: Path) -> Iterator[Gpu]:
    for device in sorted(root.glob("sys/bus/pci/devices/*")):
        if not _read(device / "class").startswith("0x03"):  # 0x03 is a display controller.
            continue
        vendor_id = _read(device / "vendor").strip()
        device_id = _read(device / "device").strip()
        if vendor_id in PCI_VENDORS:
            vendor = PCI_VENDORS[vendor_id]
            pci_id = f"{vendor_id.removeprefix('0x')}:{device_id.removeprefix('0x')}"
            yield Gpu(vendor, f"{vendor.upper()} PCI device {pci_id}")


def _total_memory(root: Path) -> int:
    """Return the machine's memory in bytes, or 0 if it is unknown."""
    total_kb = re.search(r"^MemTotal:\s*([0-9]{1,15})", _read(root / "proc/meminfo"), re.MULTILINE)
    return int(total_kb[1]) * 1024 if total_kb else 0


def _memory_limits(root: Path) -> Iterator[int]:
    for group in _cgroups(root, "memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):  # cgroup v2, and v1.
            yield from _numbers(_read(group / name))


def _cpu_limits(root: Path) -> Iterator[int]:
    """Yield each limit on CPU time, as a number of cores."""
    for group in _cgroups(root, "cpu"):
        limit = _read(group / "cpu.max")
        if not limit:  # cgroup v1 has a file for each number.
            limit = f"{_read(group / 'cpu.cfs_quota_us')} {_read(group / 'cpu.cfs_period_us')}"
        numbers = _numbers(limit)
        if len(numbers) == 2:
            quota, period = numbers
            yield math.ceil(quota / period)


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """Yield this process's cgroup (v1 or v2) and its ancestors, as any may set the limit."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        # A line is `number:controllers:path`.
        _, _, rest = line.partition(":")
        controllers, _, path = rest.partition(":")
        if not controllers:  # v2 has one tree for all controllers.
            mount = root / "sys/fs/cgroup"
        elif controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / controller
        else:
            continue
        group = PurePosixPath(path.lstrip("/"))
        for level in (group, *group.parents):
            yield mount / level


def _numbers(text: str) -> list[int]:
    """Return the positive numbers in `text`, skipping `max` and -1, which mean no limit."""
    return [int(word) for word in text.split() if re.fullmatch("[1-9][0-9]{0,19}", word)]


def _read(path: Path) -> str:
    try:
        with path.open(encoding="utf-8", errors="replace") as stream:
            return stream.read(1 << 14)  # /proc/cpuinfo is slow to read whole on a large machine.
    except (OSError, ValueError):
        return ""

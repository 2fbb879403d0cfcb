"""Reading a Mac from sysctl, sw_vers and system_profiler."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Optional

from tfrecipes.model import Gpu, Machine, version_tuple
from tfrecipes.tables import cpus
from tfrecipes.tables.gpus import compute_capability

Ask = Callable[[Sequence[str]], Optional[str]]

#: `-i` makes sysctl ignore the names that this kind of Mac lacks.
SYSCTL = (
    "/usr/sbin/sysctl",
    "-i",
    "kern.osrelease",
    "hw.memsize",
    "hw.optional.arm64",
    "sysctl.proc_translated",
    "machdep.cpu.brand_string",
    "machdep.cpu.vendor",
    "machdep.cpu.features",
    "machdep.cpu.leaf7_features",
    "machdep.cpu.extfeatures",
)
SW_VERS = ("/usr/bin/env", "SYSTEM_VERSION_COMPAT=0", "/usr/bin/sw_vers")
DISPLAYS = ("/usr/sbin/system_profiler", "SPDisplaysDataType", "-detailLevel", "mini")

#: macOS's names for x86 features, where Linux has others.
_LINUX_NAMES = {
    "avx1.0": "avx",
    "sse4.1": "sse4_1",
    "sse4.2": "sse4_2",
    "lahf": "lahf_lm",
    "lzcnt": "abm",
    "sha": "sha_ni",
    "clfsopt": "clflushopt",
    "rdwrfsgs": "fsgsbase",
    "avx512vnni": "avx512_vnni",
    "avx512bitalg": "avx512_bitalg",
    "avx512vpopcntdq": "avx512_vpopcntdq",
}
_GPU_MAKERS = {
    "nvidia": "nvidia|geforce|quadro",
    "amd": r"\bamd\b|\bati\b|radeon",
    "intel": "intel",
    "apple": "apple",
}


def describe_mac(base: Machine, ask: Ask) -> Machine:
    """Fill in `base` from the commands that `ask` runs."""
    sysctl = parse_fields(ask(SYSCTL) or "")
    brand = " ".join(sysctl.get("machdep.cpu.brand_string", "").split())
    memory = sysctl.get("hw.memsize", "")
    machine = replace(
        base,
        os="macos",
        os_version=macos_version(ask(SW_VERS) or "", sysctl.get("kern.osrelease", base.os_version)),
        cpu_brand=brand,
        memory_gb=round(int(memory) / 2**30, 1) if re.fullmatch("[0-9]{1,20}", memory) else 0,
    )
    # Under Rosetta, uname and every machdep.cpu feature describe an x86 CPU that is not there.
    signs = (sysctl.get("hw.optional.arm64"), sysctl.get("sysctl.proc_translated"))
    if base.arch == "arm64" or "1" in signs or "Apple" in brand:
        return _apple_silicon(machine)
    features = _x86_features(sysctl)
    return replace(
        machine,
        cpu=cpus.identify(base.arch, sysctl.get("machdep.cpu.vendor", ""), features),
        cpu_features=features,
        gpus=parse_displays(ask(DISPLAYS) or ""),
    )


def parse_fields(text: str) -> dict[str, str]:
    """Parse lines of `name: value`, as sysctl and sw_vers print them."""
    pairs = (line.partition(":") for line in text.splitlines())
    return {name.strip(): value.strip() for name, colon, value in pairs if colon}


def macos_version(sw_vers: str, kernel: str) -> str:
    """Return the true version. Old programs see macOS 11 and later as 10.16, and 26 as 16."""
    stated = parse_fields(sw_vers).get("ProductVersion", "")
    numbers = version_tuple(stated)
    if numbers and numbers[:2] != (10, 16) and numbers[0] != 16:
        return stated
    darwin = (version_tuple(kernel) or (0,))[0]
    if darwin >= 25:
        return f"{darwin + 1}.0"
    if darwin >= 20:
        return f"{darwin - 9}.0"
    return "11.0" if numbers else f"10.{max(darwin - 4, 0)}"


def parse_displays(text: str) -> tuple[Gpu, ...]:
    """Parse the GPUs in the output of `system_profiler SPDisplaysDataType`."""
    gpus = []
    for card in text.split("Chipset Model:")[1:]:
        name = card.partition("\n")[0].strip()
        about = f"{name} {parse_fields(card).get('Vendor', '')}".lower()
        vendor = next(
            (maker for maker, words in _GPU_MAKERS.items() if re.search(words, about)), ""
        )
        # Intel's "dynamic" memory is system RAM. macOS 10.13 uses that word for real VRAM too.
        kinds = "Total" if vendor == "intel" else "Total|Dynamic, Max"
        size = re.search(rf"VRAM \((?:{kinds})\): ([0-9]{{1,6}}) ([MG])B", card)
        memory_mb = int(size[1]) * (1024 if size[2] == "G" else 1) if size else 0
        if vendor and "paravirtual" not in about:  # A virtual Mac's GPU cannot train.
            capability = compute_capability(name) if vendor == "nvidia" else ""
            gpus.append(Gpu(vendor, name, memory_mb, compute_capability=capability))
    return tuple(gpus)


def _apple_silicon(machine: Machine) -> Machine:
    """Describe Apple silicon. Its GPU is on the chip, so the slow system_profiler is not run."""
    generation = re.search(r"\bM([1-9][0-9]?)\b", machine.cpu_brand)
    chips = (f"m{number}" for number in range(int(generation[1]) if generation else 1, 0, -1))
    cpu = cpus.find_cpu(next(chip for chip in chips if chip in cpus.names()))
    name = machine.cpu_brand if generation else "Apple silicon"
    return replace(
        machine,
        arch="arm64",
        cpu=cpu.name,
        cpu_brand=name,
        cpu_features=cpu.features,
        # A virtual Mac, such as a hosted CI runner, has no GPU that TensorFlow can train on.
        gpus=() if "(Virtual)" in machine.cpu_brand else (Gpu("apple", name),),
    )


def _x86_features(sysctl: Mapping[str, str]) -> frozenset[str]:
    lists = (f"machdep.cpu.{name}" for name in ("features", "leaf7_features", "extfeatures"))
    words = " ".join(sysctl.get(name, "") for name in lists).lower().split()
    features = {_LINUX_NAMES.get(word, word) for word in words}
    if "clflushopt" in features:  # macOS omits these two, which every CPU with clflushopt has.
        features |= {"xsavec", "xsaveopt"}
    return frozenset(features)

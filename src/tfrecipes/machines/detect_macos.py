"""Reading a Mac from sysctl, sw_vers and system_profiler."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

from tfrecipes.machines.nvidia import Ask
from tfrecipes.model import Gpu, Machine, version_tuple
from tfrecipes.tables import cpus
from tfrecipes.tables.gpus import compute_capability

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
    kernel = sysctl.get("kern.osrelease", base.os_version)
    memory = sysctl.get("hw.memsize", "")
    machine = replace(
        base,
        os="macos",
        os_version=macos_version(ask(SW_VERS) or "", kernel),
        cpu_brand=brand,
        memory_gb=round(int(memory) / 2**30, 1) if re.fullmatch("[0-9]{1,20}", memory) else 0,
    )
    # Under Rosetta, uname and every machdep.cpu feature describe an x86 CPU that is not there.
    has_arm64 = sysctl.get("hw.optional.arm64") == "1"
    is_translated = sysctl.get("sysctl.proc_translated") == "1"
    if base.arch == "arm64" or has_arm64 or is_translated or "Apple" in brand:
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
    fields = {}
    for line in text.splitlines():
        name, colon, value = line.partition(":")
        if colon:
            fields[name.strip()] = value.strip()
    return fields


def macos_version(sw_vers: str, kernel: str) -> str:
    """Return the true version. Old programs see macOS 11 and later as 10.16, and 26 as 16."""
    stated = parse_fields(sw_vers).get("ProductVersion", "")
    numbers = version_tuple(stated)
    if numbers and numbers[:2] != (10, 16) and numbers[0] != 16:
        return stated

    # The kernel's version is never disguised. Darwin 19 is macOS 10.15, 20 is 11, and 25 is 26.
    kernel_numbers = version_tuple(kernel)
    darwin = kernel_numbers[0] if kernel_numbers else 0
    if darwin >= 25:
        return f"{darwin + 1}.0"
    if darwin >= 20:
        return f"{darwin - 9}.0"
    if numbers:  # Only macOS 11 and later give a false version.
        return "11.0"
    return f"10.{max(darwin - 4, 0)}"


def parse_displays(text: str) -> tuple[Gpu, ...]:
    """Parse the GPUs in the output of `system_profiler SPDisplaysDataType`."""
    gpus = []
    for card in text.split("Chipset Model:")[1:]:
        name = card.partition("\n")[0].strip()
        description = f"{name} {parse_fields(card).get('Vendor', '')}".lower()
        if "paravirtual" in description:  # A virtual Mac's GPU cannot train.
            continue
        vendor = _gpu_vendor(description)
        if vendor is None:
            continue
        capability = compute_capability(name) if vendor == "nvidia" else ""
        gpus.append(Gpu(vendor, name, _vram_mb(card, vendor), compute_capability=capability))
    return tuple(gpus)


def _gpu_vendor(description: str) -> str | None:
    for vendor, pattern in _GPU_MAKERS.items():
        if re.search(pattern, description):
            return vendor
    return None


def _vram_mb(card: str, vendor: str) -> int:
    # Intel's "dynamic" memory is system RAM. macOS 10.13 uses that word for real VRAM too.
    kinds = "Total" if vendor == "intel" else "Total|Dynamic, Max"
    match = re.search(rf"VRAM \((?:{kinds})\): ([0-9]{{1,6}}) (MB|GB)", card)
    if match is None:
        return 0
    size, unit = match.groups()
    return int(size) * 1024 if unit == "GB" else int(size)


def _apple_silicon(machine: Machine) -> Machine:
    """Describe Apple silicon. Its GPU is on the chip, so the slow system_profiler is not run."""
    generation = re.search(r"\bM([1-9][0-9]?)\b", machine.cpu_brand)
    name = machine.cpu_brand if generation else "Apple silicon"

    # A chip that is too new for the table of CPUs counts as the newest one there.
    number = int(generation[1]) if generation else 1
    while number > 1 and f"m{number}" not in cpus.names():
        number -= 1
    cpu = cpus.find_cpu(f"m{number}")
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
    """Return the CPU's features, under the names that Linux gives them."""
    features = set()
    for key in ("features", "leaf7_features", "extfeatures"):
        for word in sysctl.get(f"machdep.cpu.{key}", "").lower().split():
            features.add(_LINUX_NAMES.get(word, word))
    if "clflushopt" in features:  # macOS omits these two, which every CPU with clflushopt has.
        features |= {"xsavec", "xsaveopt"}
    return frozenset(features)

"""Reads what each release's GPU build was made with, from its wheel, into `cuda.toml`."""

from __future__ import annotations

import json
import re
import struct
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import tomli

from scripts import package_index
from scripts.package_index import WheelFile
from tfrecipes.model import minor, version_tuple
from tfrecipes.tables import releases

TABLE = Path(releases.__file__).with_name("cuda.toml")
#: A fat binary begins with these bytes: its magic number, its version and its header's size.
_FAT_BINARY = struct.pack("<IHH", 0xBA55ED50, 1, 16)
_KINDS = {1: "ptx", 2: "kernels"}
#: A card counts if this share of the fat binaries serve it. A bundled library may serve others.
_SHARE = 0.05
_END = "] # End of the generated rows."


class Target(NamedTuple):
    """What one entry of a fat binary was compiled to: `ptx` or `kernels`, and for which card."""

    kind: str
    capability: str


def fat_binaries(wheel: zipfile.ZipFile) -> Iterator[set[Target]]:
    """Yield the targets of each fat binary in the wheel's largest file."""
    largest = max(wheel.infolist(), key=lambda info: info.file_size)
    with wheel.open(largest) as stream:
        while block := stream.read(1 << 26):
            for header in re.finditer(re.escape(_FAT_BINARY) + b"(.{8})", block, re.DOTALL):
                size = int.from_bytes(header[1], "little")
                if targets := _targets(block, header.end(), header.end() + size):
                    yield targets


def _targets(block: bytes, start: int, end: int) -> set[Target]:
    """Read the entries of one fat binary. One that runs past the block is left out."""
    targets = set()
    position = start
    while position < end <= len(block):
        kind, header_size, size, card = struct.unpack_from("<H2xIQ12xI", block, position)
        if kind not in _KINDS:
            break
        targets.add(Target(_KINDS[kind], f"{card // 10}.{card % 10}"))
        position += header_size + size
    return targets


def versions(wheel: zipfile.ZipFile) -> dict[str, str]:
    """Return CUDA's and cuDNN's versions from the headers. Old wheels give only cuDNN's major."""
    text = ""
    for name in wheel.namelist():
        if name.endswith(("/cuda_config.h", "/cudnn_version.h")):
            text += wheel.read(name).decode(errors="replace")
    defined = dict(re.findall(r'#define (\w+) "?([\d.]+)', text))
    cudnn = defined["TF_CUDNN_VERSION"]
    if "CUDNN_MINOR" in defined:
        cudnn += f".{defined['CUDNN_MINOR']}"
    return {"cuda": minor(defined["TF_CUDA_VERSION"]), "cudnn": cudnn}


def row(release: str, files: Sequence[WheelFile]) -> str:
    """Return a release's line of the table."""
    for_linux = [file for file in files if file.is_for_linux_x86_64]
    wheel = package_index.open_wheel(for_linux[-1], part=4 << 20)
    binaries = list(fat_binaries(wheel))
    counts: Counter[Target] = Counter()
    for targets in binaries:
        counts.update(targets)

    cards: dict[str, list[str]] = {"ptx": [], "kernels": []}
    for target, count in counts.items():
        if count >= _SHARE * len(binaries):
            cards[target.kind].append(target.capability)

    fields = {
        "release": release,
        **versions(wheel),
        "ptx": max(cards["ptx"], key=version_tuple),
        "kernels": " ".join(sorted(cards["kernels"], key=version_tuple)),
    }
    pairs = [f"{key} = {json.dumps(value)}" for key, value in fields.items()]
    return f"    {{ {', '.join(pairs)} }},\n"


def update() -> None:
    """Add a row for each minor release that lacks one, from its last patch."""
    known = {each["release"] for each in tomli.loads(TABLE.read_text("utf-8"))["build"]}
    last = {minor(wheel.version): wheel for wheel in releases.gpu_wheels()}
    for release, wheel in last.items():
        if release not in known:
            line = row(release, package_index.wheels(wheel.package)[wheel.version])
            TABLE.write_text(TABLE.read_text("utf-8").replace(_END, line + _END), "utf-8")
            print(line.strip(), flush=True)

"""Reads what each release's GPU build was made with, from its wheel, into `cuda.toml`."""

from __future__ import annotations

import json
import re
import struct
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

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


def fat_binaries(wheel: zipfile.ZipFile) -> Iterator[list[tuple[str, str]]]:
    """Yield the kind and the compute capability of the entries of each fat binary."""
    largest = max(wheel.infolist(), key=lambda info: info.file_size)
    with wheel.open(largest) as stream:
        while block := stream.read(1 << 26):
            for found in re.finditer(re.escape(_FAT_BINARY) + b"(.{8})", block, re.DOTALL):
                at, entries = found.end(), []
                end = at + int.from_bytes(found[1], "little")
                while at < end <= len(block):
                    kind, header, size, card = struct.unpack_from("<H2xIQ12xI", block, at)
                    if kind not in _KINDS:
                        break
                    entries.append((_KINDS[kind], f"{card // 10}.{card % 10}"))
                    at += header + size
                if entries:
                    yield entries


def versions(wheel: zipfile.ZipFile) -> dict[str, str]:
    """Return CUDA's and cuDNN's versions from the headers. Old wheels give only cuDNN's major."""
    names = (
        name for name in wheel.namelist() if re.search(r"/(cuda_config|cudnn_version)\.h$", name)
    )
    text = "".join(wheel.read(name).decode(errors="replace") for name in names)
    defined = dict(re.findall(r'#define (\w+) "?([\d.]+)', text))
    cudnn = filter(None, (defined["TF_CUDNN_VERSION"], defined.get("CUDNN_MINOR")))
    return {"cuda": minor(defined["TF_CUDA_VERSION"]), "cudnn": ".".join(cudnn)}


def row(release: str, files: Sequence[WheelFile]) -> str:
    linux = (
        file for file in files for tag in file.tags if re.search("linux.*x86_64", tag.platform)
    )
    wheel = package_index.open_wheel([*linux][-1], part=4 << 20)
    found = [set(entries) for entries in fat_binaries(wheel)]
    counts = Counter(entry for entries in found for entry in entries)
    common = [entry for entry, count in counts.items() if count >= _SHARE * len(found)]
    cards = {
        kind: sorted((card for its, card in common if its == kind), key=version_tuple)
        for kind in _KINDS.values()
    }
    fields = {"release": release, **versions(wheel), "ptx": cards["ptx"][-1]}
    fields["kernels"] = " ".join(cards["kernels"])
    return f"    {{ {', '.join(f'{k} = {json.dumps(v)}' for k, v in fields.items())} }},\n"


def update() -> None:
    """Add a row for each minor release that lacks one, from its last patch."""
    known = {each["release"] for each in tomli.loads(TABLE.read_text("utf-8"))["build"]}
    last = {minor(wheel.version): wheel for wheel in releases.gpu_wheels()}
    for release, wheel in last.items():
        if release not in known:
            line = row(release, package_index.wheels(wheel.package)[wheel.version])
            TABLE.write_text(TABLE.read_text("utf-8").replace(_END, line + _END), "utf-8")
            print(line.strip(), flush=True)

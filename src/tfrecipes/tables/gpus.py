"""Graphics cards, and the table in `cuda.toml`: what each release needs of NVIDIA's software."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from tfrecipes.model import CondaLock, minor, version_tuple
from tfrecipes.tables import load, releases

PCI_VENDORS = {"0x10de": "nvidia", "0x1002": "amd", "0x8086": "intel"}

#: The cards whose name determines their compute capability.
_CAPABILITIES = (
    (r"RTX 50[5-9]0", "12.0"),
    (r"\bH[12]00\b", "9.0"),
    (r"RTX 40[5-9]0|\bL4\b|\bL40", "8.9"),
    (r"RTX 30[5-9]0|RTX A[2-6]\d00|\bA(10G?|40)\b", "8.6"),
    (r"\bA(100|30)\b", "8.0"),
    (r"RTX 20[6-8]0|GTX 16[3-6]0|TITAN RTX|Quadro RTX|\bT4\b", "7.5"),
    (r"V100|TITAN V\b", "7.0"),
    (r"Tesla P100", "6.0"),
    (r"Tesla P40?\b|GTX? 10[3-8]0\b|(?<!GTX )TITAN Xp?\b", "6.1"),
    (r"GTX 9[5-8]0\b|GTX TITAN X\b", "5.2"),
    (r"GTX 750\b", "5.0"),
    (r"Tesla K80", "3.7"),
    (r"GTX 780\b|GTX TITAN|Tesla K[24]0", "3.5"),
    (r"GTX (6[5-9]0|7[67]0)\b|GT (650|750|755)M|GTX (680|775|780)M", "3.0"),
)


def compute_capability(name: str) -> str:
    """Look up a card's compute capability by name, for macOS and for drivers too old to say."""
    for pattern, capability in _CAPABILITIES:
        if re.search(pattern, name, re.IGNORECASE):
            return capability
    return ""


@dataclass(frozen=True)
class GpuBuild:
    """One minor release's build for NVIDIA's GPUs. `cuda.toml` explains the fields."""

    release: str
    cuda: str
    cudnn: str
    kernels: tuple[str, ...] = ()
    ptx: str = ""
    driver: str = ""
    newest_card: str = ""
    conda: CondaLock | None = None
    conda_specs: tuple[str, ...] = ()
    wheels: tuple[str, ...] = ()
    #: The names by which the libraries are opened, each after those that it depends on.
    libraries: tuple[str, ...] = ()

    @property
    def uses_conda(self) -> bool:
        return bool(self.conda or self.conda_specs)

    def has_kernels(self, capability: str) -> bool:
        """Return whether the card has machine code. It serves later cards of one major version."""
        card = version_tuple(capability)
        return any(own[0] == card[0] and own <= card for own in map(version_tuple, self.kernels))

    def drives(self, capability: str) -> bool:
        """Return whether the release can use the card. An unknown card is given the chance."""
        card = version_tuple(capability)
        if not card:
            return True
        can_compile = version_tuple(self.ptx) <= card
        fits = self.has_kernels(capability) or can_compile
        return fits and card <= version_tuple(self.newest_card)


@cache
def builds() -> tuple[GpuBuild, ...]:
    """Return each minor release's build for Linux, oldest first."""
    return tuple(_linux_build(row) for row in load("cuda")["build"])


@cache
def build_of(version: str, os: str = "linux") -> GpuBuild:
    """Return a release's build. One that the table lacks has the nearest earlier, or the first."""
    wanted = version_tuple(minor(version))
    earlier = [build for build in builds() if version_tuple(build.release) <= wanted]
    build = earlier[-1] if earlier else builds()[0]
    return _on_windows(build) if os == "windows" else build


def _on_windows(build: GpuBuild) -> GpuBuild:
    row = _row_for("windows", build.release)
    cusolver = 10 if build.cuda == "11.0" else 11  # The number in the name of its DLL.
    names = row["libraries"].format(solver=cusolver).split()
    return replace(
        build,
        driver=row["driver"],
        conda=None,
        conda_specs=tuple(row.get("conda_specs", ())),
        wheels=_expand_braces(row["wheels"]),
        libraries=tuple(f"{name}.dll" for name in names),
    )


def _linux_build(row: dict[str, str]) -> GpuBuild:
    toolkit = _row_for("toolkit", row["release"])
    cudnn = row["cudnn"]
    if "." not in cudnn:  # The wheel names only the major version.
        cudnn = toolkit["cudnn"]
    cudnn_major = cudnn.partition(".")[0]
    names = load("cuda")["libraries"][toolkit["libraries"]].split()
    libraries = [f"lib{name}" for name in names]
    libraries.append(f"libcudnn.so.{cudnn_major}")
    return GpuBuild(
        release=row["release"],
        cuda=row["cuda"],
        cudnn=cudnn,
        kernels=tuple(row["kernels"].split()),
        ptx=row["ptx"],
        driver=toolkit["driver"],
        newest_card=toolkit["newest_card"],
        conda=CondaLock("cuda", toolkit["conda"]) if "conda" in toolkit else None,
        wheels=_expand_braces(toolkit.get("wheels", ())),
        libraries=tuple(libraries),
    )


def _row_for(section: str, release: str) -> dict[str, Any]:
    """Return the first row of a section that covers the release. There must be one."""
    rows: list[dict[str, Any]] = load("cuda")[section]
    return next(row for row in rows if releases.covers(row["releases"], release))


def _expand_braces(patterns: Iterable[str]) -> tuple[str, ...]:
    """Expand braces as a shell does: `a-{b,c}` gives `a-b` and `a-c`."""
    names = []
    for pattern in patterns:
        braces = re.search(r"\{(.*)\}", pattern)
        if braces is None:
            names.append(pattern)
            continue
        for choice in braces[1].split(","):
            names.append(pattern.replace(braces[0], choice))
    return tuple(names)

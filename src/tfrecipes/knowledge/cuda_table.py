"""The table in `cuda.toml`: what each release needs of NVIDIA's libraries, driver and cards."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import tomli

from tfrecipes.knowledge import releases
from tfrecipes.model import CondaLock, minor, version_tuple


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
def _table() -> dict[str, Any]:
    return tomli.loads(Path(__file__).with_name("cuda.toml").read_text(encoding="utf-8"))


@cache
def builds() -> tuple[GpuBuild, ...]:
    """Return each minor release's build, oldest first."""
    return tuple(_build(row, _table()) for row in _table()["build"])


@cache
def build_of(version: str, os: str = "linux") -> GpuBuild:
    """Return a release's build. One that the table lacks has the nearest earlier, or the first."""
    wanted = version_tuple(minor(version))
    earlier = [build for build in builds() if version_tuple(build.release) <= wanted]
    build = earlier[-1] if earlier else builds()[0]
    return _on_windows(build) if os == "windows" else build


def _on_windows(build: GpuBuild) -> GpuBuild:
    row = next(x for x in _table()["windows"] if releases.covers(x["releases"], build.release))
    names = row["libraries"].format(solver=10 if build.cuda == "11.0" else 11).split()
    return replace(
        build,
        driver=row["driver"],
        conda=None,
        conda_specs=tuple(row.get("conda_specs", ())),
        wheels=tuple(name for text in row["wheels"] for name in _expanded(text)),
        libraries=tuple(f"{name}.dll" for name in names),
    )


def _build(row: dict[str, str], table: dict[str, Any]) -> GpuBuild:
    toolkit = next(x for x in table["toolkit"] if releases.covers(x["releases"], row["release"]))
    cudnn = row["cudnn"] if "." in row["cudnn"] else toolkit["cudnn"]
    names = table["libraries"][toolkit["libraries"]].split()
    return GpuBuild(
        row["release"],
        row["cuda"],
        cudnn,
        tuple(row["kernels"].split()),
        row["ptx"],
        toolkit["driver"],
        toolkit["newest_card"],
        CondaLock("cuda", toolkit["conda"]) if "conda" in toolkit else None,
        wheels=tuple(name for text in toolkit.get("wheels", ()) for name in _expanded(text)),
        libraries=(*(f"lib{name}" for name in names), f"libcudnn.so.{cudnn.partition('.')[0]}"),
    )


def _expanded(text: str) -> list[str]:
    """Return `a-b` and `a-c` for `a-{b,c}`."""
    choices = re.search(r"\{(.*)\}", text)
    return [text.replace(choices[0], each) for each in choices[1].split(",")] if choices else [text]

"""Which release can drive a machine's NVIDIA cards, and which libraries it gets for them."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import cache

from tfrecipes.model import Gpu, Machine, Require, Requirement, minor, version_tuple
from tfrecipes.tables import releases
from tfrecipes.tables.gpus import GpuBuild, builds
from tfrecipes.tables.gpus import build_of as build_of
from tfrecipes.tables.releases import Wheel

#: The largest shipped lock unpacks to 7.2 GB.
DISK_GB = 9
#: The package with `ptxas` for the releases before 2.15.
COMPILER = "nvidia-cuda-nvcc-cu11"
PRE_TURING = Requirement.of(
    "nvidia-cudnn-cu12<9.11", reason="cuDNN 9.11 dropped the cards before Turing."
)
_TURING, _PASCAL = (7, 5), (6, 0)
_RTX_50 = (
    "No release has been seen to work on it, and previews of 2.22 are reported to fail. "
    "The smoke test decides."
)


def cards(machine: Machine) -> list[Gpu]:
    """Return NVIDIA's cards, in the order of `nvidia-smi`."""
    return [gpu for gpu in machine.gpus if gpu.vendor == "nvidia"]


def main_card(machine: Machine) -> Gpu | None:
    """Return the card that the release is chosen for: the newest."""
    return max(cards(machine), key=lambda gpu: version_tuple(gpu.compute_capability), default=None)


def compiler_is_too_new(machine: Machine) -> bool:
    """Return whether the driver cannot load what `COMPILER` writes, which is CUDA 11's code."""
    card, needed = main_card(machine), build_of("2.10", machine.os).driver
    return card is not None and version_tuple(card.driver) < version_tuple(needed)


def has_libraries(packages: Collection[str]) -> bool:
    """Return whether these projects are those of an environment for NVIDIA's GPUs."""
    return "tensorflow-gpu" in packages or any(name.startswith("nvidia-cu") for name in packages)


def needs_older_cudnn(machine: Machine, version: str) -> bool:
    build = build_of(version)
    driven = (x.compute_capability for x in cards(machine) if build.drives(x.compute_capability))
    is_old = any((0,) < version_tuple(capability) < _TURING for capability in driven)
    return is_old and version_tuple(build.cudnn) >= (9,)


def with_libraries(wheel: Wheel, *, pre_turing: bool = False) -> Wheel:
    """Return a release's GPU build with the NVIDIA packages that it needs."""
    if releases.covers(releases.WITH_EXTRA, wheel.version):
        wheel = replace(wheel, extra="and-cuda")
        return (
            replace(wheel, libraries=(PRE_TURING,), variant="-pre-turing") if pre_turing else wheel
        )
    build = build_of(wheel.version, wheel.os)
    why = (
        "It brings ptxas and libdevice, for XLA." if build.uses_conda else "This release opens it."
    )
    return replace(
        wheel, libraries=tuple(Requirement.of(name, reason=why) for name in build.wheels)
    )


def wheels_for(machine: Machine) -> tuple[Wheel, ...]:
    """Return every release's GPU build, oldest first, with the libraries for this machine."""
    return tuple(
        with_libraries(wheel, pre_turing=needs_older_cudnn(machine, wheel.version))
        for wheel in releases.gpu_wheels(machine.os)
        if machine.arch == "x86_64"
    )


def driver_advice(machine: Machine) -> str:
    if machine.is_wsl:
        return "Install a current NVIDIA driver in Windows, none in WSL, and run `wsl --shutdown`."
    if machine.os == "windows":
        return "Install a current NVIDIA driver, and check that nvidia-smi lists the GPU."
    return (
        "Install a current NVIDIA driver, reboot, and check that nvidia-smi lists the GPU. "
        "A container needs `--gpus all`."
    )


def cuda_requires(machine: Machine, version: str) -> tuple[Require, ...]:
    """Require a GPU and a driver that can run this release, and enough disk space."""
    disk = Require(
        machine.disk_free_gb >= DISK_GB,
        f"{DISK_GB} GB of free disk",
        f"CUDA's libraries need {DISK_GB} GB, and {machine.disk_free_gb:.1f} GB are free.",
        "Run `tfrecipes clean`, or set TFRECIPES_HOME to a folder on a larger disk.",
    )
    return (*card_requires(machine, version), disk)


def card_requires(machine: Machine, version: str) -> tuple[Require, ...]:
    gpu, build = main_card(machine), build_of(version, machine.os)
    if gpu is None:
        fix = "Run `tfrecipes install-cpu`."
        if machine.is_wsl:  # There, only the driver shows that a card exists.
            fix += f" If it has one: {driver_advice(machine)}"
        return (Require(False, "an NVIDIA GPU", "This machine has no NVIDIA GPU.", fix),)
    found = f"its driver is {gpu.driver}" if gpu.driver else "no driver answers nvidia-smi"
    other = _nearest(build, gpu, machine.os)
    driver = Require(
        version_tuple(gpu.driver) >= version_tuple(build.driver),
        f"NVIDIA driver {build.driver} or later",
        f"CUDA {build.cuda} needs NVIDIA driver {build.driver} or later for the {gpu.name}, "
        f"but {found}.",
        driver_advice(machine) + (f" Or pass --tf {other}." if other else ""),
    )
    span = f"{build.kernels[0]} to {build.newest_card}"
    capability = Require(
        build.drives(gpu.compute_capability),
        f"compute capability {span}",
        f"TensorFlow {version} drives compute capability {span},"
        f" and the {gpu.name} has {gpu.compute_capability}.",
        f"Pass --tf {other}, the nearest release that can." if other else _no_release(gpu, machine),
    )
    if not machine.is_wsl:
        return (capability, driver)
    in_wsl = Require(
        not (0,) < version_tuple(gpu.compute_capability) < _PASCAL,
        "compute capability 6.0 or later, in WSL 2",
        f"NVIDIA supports WSL 2 from Pascal on, and the {gpu.name} is older.",
        "Run Linux itself, or `tfrecipes install-cpu`.",
    )
    return (in_wsl, capability, driver)


def _no_release(gpu: Gpu, machine: Machine) -> str:
    if machine.os == "windows" and builds()[-1].drives(gpu.compute_capability):
        return "Only later releases can, and on Windows those need WSL 2."
    if any(build.drives(gpu.compute_capability) for build in builds()):
        return "Install a current NVIDIA driver, and leave out --tf."
    return "No release can. Run `tfrecipes install-cpu`."


@cache  # Planning asks once for each release, and the patches of a minor release share a build.
def _nearest(wanted: GpuBuild, gpu: Gpu, os: str) -> str:
    """Return the nearest minor release that suits both the card and its driver, if any does."""
    fitting = _fitting_releases(gpu, os)
    for version in releases.nearest(wanted.release):
        if minor(version) in fitting:
            return minor(version)
    return ""


@cache
def _fitting_releases(gpu: Gpu, os: str) -> frozenset[str]:
    """Return the minor releases that suit both the card and its driver."""
    fitting = set()
    for wheel in releases.gpu_wheels(os):
        build = build_of(wheel.version, os)
        driver_suits = version_tuple(gpu.driver) >= version_tuple(build.driver)
        if driver_suits and build.drives(gpu.compute_capability):
            fitting.add(build.release)
    return frozenset(fitting)


def visible_cards(machine: Machine, version: str) -> dict[str, str]:
    """Return the variables that hide the cards on which the release would fail, if any."""
    build, every = build_of(version), cards(machine)
    driven = [str(n) for n, gpu in enumerate(every) if build.drives(gpu.compute_capability)]
    if len(driven) in (0, len(every)):
        return {}
    # Without the first, CUDA numbers the cards by their speed, and not as nvidia-smi does.
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": ",".join(driven)}


def notes(machine: Machine, version: str) -> list[str]:
    """Return what the user should know of each card."""
    build, found = build_of(version), []
    for gpu in cards(machine):
        capability = gpu.compute_capability
        if not capability:
            found.append(f"The {gpu.name}'s compute capability is unknown. The smoke test decides.")
        elif not build.drives(capability):
            found.append(f"TensorFlow {version} cannot drive the {gpu.name}, so that is hidden.")
        elif not build.has_kernels(capability):
            note = (
                f"TensorFlow {version} has no kernels for the {gpu.name}, so the driver compiles "
                "them from PTX at the first start. That can take many minutes."
            )
            found.append(f"{note} {_RTX_50}" if version_tuple(capability) >= (10,) else note)
    return list(dict.fromkeys(found))

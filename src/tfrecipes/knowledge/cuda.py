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
#: The first compute capability of each of these generations of cards.
_PASCAL = (6, 0)
_TURING = (7, 5)
_BLACKWELL = (10, 0)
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
    card = main_card(machine)
    cuda_11 = build_of("2.10", machine.os)
    return card is not None and not _driver_suits(card, cuda_11)


def _driver_suits(gpu: Gpu, build: GpuBuild) -> bool:
    return version_tuple(gpu.driver) >= version_tuple(build.driver)


def _is_older_than(gpu: Gpu, generation: tuple[int, int]) -> bool:
    """Return whether the card is known to be older. One of unknown capability is not."""
    return (0,) < version_tuple(gpu.compute_capability) < generation


def has_libraries(packages: Collection[str]) -> bool:
    """Return whether these projects are those of an environment for NVIDIA's GPUs."""
    return "tensorflow-gpu" in packages or any(name.startswith("nvidia-cu") for name in packages)


def needs_older_cudnn(machine: Machine, version: str) -> bool:
    """Return whether the release needs the bound `PRE_TURING` for a card that it drives."""
    build = build_of(version)
    if version_tuple(build.cudnn) < (9,):
        return False
    for gpu in cards(machine):
        if build.drives(gpu.compute_capability) and _is_older_than(gpu, _TURING):
            return True
    return False


def with_libraries(wheel: Wheel, *, pre_turing: bool = False) -> Wheel:
    """Return a release's GPU build with the NVIDIA packages that it needs."""
    if releases.covers(releases.WITH_EXTRA, wheel.version):
        if pre_turing:
            wheel = replace(wheel, libraries=(PRE_TURING,), variant="-pre-turing")
        return replace(wheel, extra="and-cuda")
    build = build_of(wheel.version, wheel.os)
    reason = "This release opens it."
    if build.uses_conda:
        reason = "It brings ptxas and libdevice, for XLA."
    libraries = tuple(Requirement.of(name, reason=reason) for name in build.wheels)
    return replace(wheel, libraries=libraries)


def wheels_for(machine: Machine) -> tuple[Wheel, ...]:
    """Return every release's GPU build, oldest first, with the libraries for this machine."""
    if machine.arch != "x86_64":
        return ()
    return tuple(
        with_libraries(wheel, pre_turing=needs_older_cudnn(machine, wheel.version))
        for wheel in releases.gpu_wheels(machine.os)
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
    """Require a GPU and a driver that can run this release."""
    gpu = main_card(machine)
    if gpu is None:
        fix = "Run `tfrecipes install-cpu`."
        if machine.is_wsl:  # There, only the driver shows that a card exists.
            fix += f" If it has one: {driver_advice(machine)}"
        return (Require(False, "an NVIDIA GPU", "This machine has no NVIDIA GPU.", fix),)

    build = build_of(version, machine.os)
    alternative = _nearest_fitting_release(build, gpu, machine.os)
    driver_fix = driver_advice(machine)
    if alternative:
        driver_fix += f" Or pass --tf {alternative}."
        capability_fix = f"Pass --tf {alternative}, the nearest release that can."
    else:
        capability_fix = _no_release_advice(gpu, machine)

    found = f"its driver is {gpu.driver}" if gpu.driver else "no driver answers nvidia-smi"
    driver = Require(
        _driver_suits(gpu, build),
        f"NVIDIA driver {build.driver} or later",
        f"CUDA {build.cuda} needs NVIDIA driver {build.driver} or later for the {gpu.name}, "
        f"but {found}.",
        driver_fix,
    )
    span = f"{build.kernels[0]} to {build.newest_card}"
    capability = Require(
        build.drives(gpu.compute_capability),
        f"compute capability {span}",
        f"TensorFlow {version} drives compute capability {span},"
        f" and the {gpu.name} has {gpu.compute_capability}.",
        capability_fix,
    )
    if not machine.is_wsl:
        return (capability, driver)
    in_wsl = Require(
        not _is_older_than(gpu, _PASCAL),
        "compute capability 6.0 or later, in WSL 2",
        f"NVIDIA supports WSL 2 from Pascal on, and the {gpu.name} is older.",
        "Run Linux itself, or `tfrecipes install-cpu`.",
    )
    return (in_wsl, capability, driver)


def _no_release_advice(gpu: Gpu, machine: Machine) -> str:
    if machine.os == "windows" and builds()[-1].drives(gpu.compute_capability):
        return "Only later releases can, and on Windows those need WSL 2."
    if any(build.drives(gpu.compute_capability) for build in builds()):
        return "Install a current NVIDIA driver, and leave out --tf."
    return "No release can. Run `tfrecipes install-cpu`."


@cache  # Planning asks once for each release, and the patches of a minor release share a build.
def _nearest_fitting_release(wanted: GpuBuild, gpu: Gpu, os: str) -> str:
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
        if _driver_suits(gpu, build) and build.drives(gpu.compute_capability):
            fitting.add(build.release)
    return frozenset(fitting)


def visible_cards(machine: Machine, version: str) -> dict[str, str]:
    """Return the variables that hide the cards on which the release would fail, if any."""
    build = build_of(version)
    all_cards = cards(machine)
    driven = []
    for index, gpu in enumerate(all_cards):
        if build.drives(gpu.compute_capability):
            driven.append(str(index))
    if not driven or len(driven) == len(all_cards):
        return {}
    # Without PCI_BUS_ID, CUDA numbers the cards by their speed, and not as nvidia-smi does.
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": ",".join(driven)}


def notes(machine: Machine, version: str) -> list[str]:
    """Return what the user should know of each card. Cards of one model share a note."""
    found = []
    for gpu in cards(machine):
        note = _card_note(gpu, version)
        if note and note not in found:
            found.append(note)
    return found


def _card_note(gpu: Gpu, version: str) -> str:
    build = build_of(version)
    capability = gpu.compute_capability
    if not capability:
        return f"The {gpu.name}'s compute capability is unknown. The smoke test decides."
    if not build.drives(capability):
        return f"TensorFlow {version} cannot drive the {gpu.name}, so that is hidden."
    if build.has_kernels(capability):
        return ""
    note = (
        f"TensorFlow {version} has no kernels for the {gpu.name}, so the driver compiles "
        "them from PTX at the first start. That can take many minutes."
    )
    if version_tuple(capability) >= _BLACKWELL:
        note += f" {_RTX_50}"
    return note

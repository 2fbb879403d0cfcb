"""What TensorFlow's CUDA wheels for Linux require of a machine."""

from __future__ import annotations

from tfrecipes.model import Machine, Require, version_tuple

#: The oldest Linux driver that runs CUDA 12 programs.
DRIVER = "525.60.13"
#: The largest shipped lock unpacks to 7.2 GB.
DISK_GB = 9


def oldest_capability(version: str) -> str:
    """Return the oldest compute capability that a release has kernels for."""
    return "6.0" if version_tuple(version) >= (2, 17) else "5.0"


def cuda_requires(machine: Machine, version: str) -> tuple[Require, ...]:
    """Require a GPU and a driver that can run this release, and enough disk space."""
    gpu = machine.gpu("nvidia")
    if gpu is None:
        fix = "Run `tfrecipes install-cpu`."
        return (Require(False, "an NVIDIA GPU", "This machine has no NVIDIA GPU.", fix),)
    found = f"its driver is {gpu.driver}" if gpu.driver else "no driver answers nvidia-smi"
    driver = Require(
        version_tuple(gpu.driver) >= version_tuple(DRIVER),
        f"NVIDIA driver {DRIVER} or later",
        f"CUDA 12 needs NVIDIA driver {DRIVER} or later for the {gpu.name}, but {found}.",
        "Install a current NVIDIA driver, reboot, and check that nvidia-smi lists the GPU.",
    )
    oldest, has = oldest_capability(version), version_tuple(gpu.compute_capability)
    capability = Require(
        not has or has >= version_tuple(oldest),
        f"compute capability {oldest} or later",
        f"TensorFlow {version} needs compute capability {oldest} or later,"
        f" and the {gpu.name} has {gpu.compute_capability}.",
        "Pass --tf 2.16." if has >= (5,) else "Run `tfrecipes install-cpu`.",
    )
    disk = Require(
        machine.disk_free_gb >= DISK_GB,
        f"{DISK_GB} GB of free disk",
        f"The CUDA wheels need {DISK_GB} GB, and {machine.disk_free_gb:.1f} GB are free.",
        "Run `tfrecipes clean`, or set TFRECIPES_HOME to a folder on a larger disk.",
    )
    return (driver, capability, disk)

"""The checks and workarounds that the recipes for a Mac share."""

from __future__ import annotations

from tfrecipes.model import Gpu, Machine, Require, version_tuple

OLDEST_METAL_MACOS = "12.0"

#: The Metal plugin fuses MatMul, BiasAdd and Relu into a kernel that leaves out the Relu. It reads
#: this undocumented variable for each graph, and only the value 1 turns the fusion off.
NO_FUSION = {"TURN_OFF_REMAPPER": "1"}

LEAVE_ROSETTA = (
    "In a checkout, use ./run, which leaves Rosetta by itself. Otherwise start a native shell with "
    "`arch -arm64 zsh`, and install tfrecipes again with an arm64 Python, such as "
    "/usr/bin/python3. An Intel build of Anaconda, or a Homebrew in /usr/local, is x86_64."
)


def native_process(machine: Machine) -> Require:
    """Refuse Rosetta, where every installer would pick Intel's wheels."""
    return Require(
        not machine.under_rosetta,
        "a Python that is native to the hardware",
        "This is an x86_64 Python under Rosetta on Apple silicon.",
        LEAVE_ROSETTA,
    )


def metal_gpu(machine: Machine) -> Gpu | None:
    """Return the GPU that Apple's plugin would use. It supports neither Intel's nor NVIDIA's."""
    return machine.gpu("apple", "amd") if machine.os == "macos" else None


def fuses(plugin: str) -> bool:
    """Return whether this version of the Metal plugin has the faulty fusion on by default."""
    return version_tuple(plugin) >= (1,)

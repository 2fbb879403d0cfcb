"""Running a program as another CPU would, under qemu-user."""

from __future__ import annotations

import os
import platform
import shutil
import sys
from collections.abc import Mapping

from tfrecipes.model import Unsupported
from tfrecipes.tables.cpus import Cpu, find_cpu

#: The instruction set that the kernels of each `OPENBLAS_CORETYPE` need.
_CORE_NEEDS = {
    "ssse3": "core2 atom",
    "sse4_1": "penryn dunnington",
    "sse4_2": "nehalem",
    "avx": "sandybridge",
    "fma4": "bulldozer piledriver steamroller excavator",
    "avx2": "haswell zen",
    "avx512f": "skylakex cooperlake sapphirerapids",
}


class NoEmulator(Unsupported):
    """This machine has no qemu-user that can run its programs."""


def emulator(cpu: str) -> list[str]:
    """Return the words to put before a command, which must name its program by its full path.

    The command gets the user's variables unchanged. Programs that it starts are not emulated.
    """
    target = _emulated(cpu)
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise NoEmulator(
            "Emulating a CPU needs qemu-user on x86_64 Linux.",
            f"`tfrecipes audit --cpu {target.name}` reads the binaries instead, on any machine.",
        )
    qemu = shutil.which("qemu-x86_64") or shutil.which("qemu-x86_64-static")
    if not qemu:
        raise NoEmulator(
            "Emulating a CPU needs qemu-x86_64, which is not on PATH.",
            "Install qemu-user: `sudo apt-get install qemu-user`, or `sudo dnf install qemu-user`.",
        )
    # With `check`, qemu warns of each system feature that only a whole virtual machine can have.
    return [qemu, "-cpu", f"{target.qemu},check=off"]


def check_openblas(cpu: str, variables: Mapping[str, str] = os.environ) -> None:
    """Refuse a run in which OPENBLAS_CORETYPE would crash numpy, regardless of TensorFlow."""
    target = _emulated(cpu)
    core = variables.get("OPENBLAS_CORETYPE", "")
    for feature, cores in _CORE_NEEDS.items():
        # qemu emulates neither AVX-512 nor FMA4, even for a CPU that has them.
        lacking = feature not in target.features or feature in ("avx512f", "fma4")
        if core.lower() in cores.split() and lacking:
            raise Unsupported(
                f"OPENBLAS_CORETYPE={core} makes numpy's OpenBLAS use {feature.upper()}, which "
                f"qemu's {target.qemu} lacks. numpy would crash before TensorFlow is tried.",
                "Run the same command without that variable: `env -u OPENBLAS_CORETYPE ...`.",
            )


def _emulated(cpu: str) -> Cpu:
    target = find_cpu(cpu)
    if not target.qemu:
        raise Unsupported(
            f"Only x86_64 CPUs can be emulated, and {target.name} is {target.arch}.",
            "Name one such as Westmere.",
        )
    return target

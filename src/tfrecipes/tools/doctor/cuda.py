"""Checks that a GPU build finds the CUDA of its release, on a machine that has a card for it."""

from __future__ import annotations

import importlib.metadata
import os
from collections.abc import Iterator

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tfrecipes.envs.payload import run_payload
from tfrecipes.knowledge import cuda
from tfrecipes.model import Machine, Problem, minor, version_tuple
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tables import releases
from tfrecipes.tables.gpus import GpuBuild, build_of
from tfrecipes.tools.doctor.checks import CheckResult, Need, error
from tfrecipes.tools.doctor.inventory import Inventory

#: Stands for all that is no package: conda-forge's libraries, and the hook that loads them all.
CONNECT = Need("cuda", action="connect")


def libraries(inventory: Inventory, machine: Machine, ctx: WorkContext) -> Iterator[CheckResult]:
    card, tensorflow = cuda.main_card(machine), inventory.tensorflow
    version = tensorflow.version
    official = "tensorflow-gpu" if version_tuple(version) < (2, 1) else "tensorflow"
    is_gpu_build = tensorflow.name in (official, "tensorflow-gpu") and tensorflow.origin == "index"
    served = {minor(wheel.version) for wheel in cuda.wheels_for(machine)}
    is_served = minor(version) in served or (machine.os == "linux" and bool(served))
    if not (card and is_gpu_build and is_served):
        return
    if unmet := [need for need in cuda.card_requires(machine, version) if not need.holds]:
        kind = "nvidia-driver-too-old" if card.driver else "nvidia-driver-missing"
        kind = kind if "driver" in unmet[0].what else "gpu-arch-unsupported"
        fix = f"To use the card, make an environment with `tfrecipes setup`. {unmet[0].fix}"
        yield CheckResult(Problem(unmet[0].cause, fix, kind=kind, severity="warning"))
        return
    build = build_of(version, machine.os)
    # 2.16.1 is reported not to find its own wheels.
    finds_wheels = releases.covers("2.14..", version) and version != "2.16.1"
    request = {"libraries": build.libraries, "finds_wheels": finds_wheels}
    reply = run_payload(inventory.prefix.python, "cuda_libraries", request, ctx=ctx, timeout=300)
    found = reply.require("CUDA's libraries could not be checked", log=ctx.log)
    wanted = f"TensorFlow {version} needs CUDA {build.cuda} and cuDNN {build.cudnn}"
    cudnn = _cudnn_version(found["cudnn"])
    is_too_new = cuda.needs_older_cudnn(machine, version) and version_tuple(cudnn) >= (9, 11)
    if found["missing"]:
        kind, cause = (
            "cuda-library-missing",
            f"{wanted}, and finds no {', '.join(found['missing'])}.",
        )
    elif cudnn and version_tuple(cudnn) < version_tuple(build.cudnn):
        kind, cause = "cudnn-version-mismatch", f"{wanted}, and finds cuDNN {cudnn}."
    elif is_too_new:
        kind = "cudnn-version-mismatch"
        cause = f"cuDNN {cudnn} cannot drive the {card.name}. {cuda.PRE_TURING.reason}"
    elif not found["compiler"] and version_tuple(version) >= (2, 11):
        kind, cause = "libdevice-missing", "XLA, which Keras uses, finds no ptxas or libdevice."
    else:
        return
    fix = "Put the release's CUDA into the environment, as --fix does."
    yield error(kind, cause, fix, *_packages(inventory, build, machine), CONNECT)


def _cudnn_version(number: int) -> str:
    """Return 8.6.0 for 8600, and 9.10.2 for 91002."""
    major, rest = divmod(number, 10_000 if number >= 90_000 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}" if number else ""


def _packages(inventory: Inventory, build: GpuBuild, machine: Machine) -> Iterator[Need]:
    """Yield NVIDIA's packages for the release. Its own metadata names them from 2.15 on."""
    tensorflow = inventory.tensorflow
    wanted = list(map(Requirement, build.wheels))
    if releases.covers(releases.WITH_EXTRA, tensorflow.version):
        lines = importlib.metadata.PathDistribution(tensorflow.info).requires or ()
        wanted = [Requirement(line) for line in lines if "and-cuda" in line]
    if cuda.needs_older_cudnn(machine, tensorflow.version):
        wanted.append(Requirement(cuda.PRE_TURING.text))
    for each in wanted:
        name = canonicalize_name(each.name)
        if name != cuda.COMPILER or not cuda.compiler_is_too_new(machine):
            have = inventory.packages.get(name)
            is_damaged = have and not all(map(os.path.lexists, have.files))
            yield Need(name, str(each.specifier), "reinstall" if is_damaged else "install")

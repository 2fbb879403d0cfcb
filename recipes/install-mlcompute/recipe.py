"""Install Apple's ML Compute fork of TensorFlow 2.4, the only one to use a GPU on macOS 11."""

from __future__ import annotations

import re
from dataclasses import dataclass

from tfrecipes.knowledge import macs, requested
from tfrecipes.knowledge.pins import load_pins
from tfrecipes.model import (
    WORK,
    BadInput,
    Download,
    Environment,
    Evidence,
    Install,
    Lock,
    Machine,
    Plan,
    Recipe,
    Ref,
    Require,
    Requirement,
    Smoke,
    Step,
    Unpack,
    Unsupported,
    minor,
    option,
)

PINS = load_pins(__file__)
DEVICES = ("cpu", "gpu", "any")
ARCHIVE = Ref("archive")


def shipped_lock(arch: str) -> Lock:
    """Return the lock of the fork's dependencies. The fork itself comes from Apple's archive."""
    bounds = []
    for group in PINS["lock"]["bounds"]:
        for requirement in group["requirements"]:
            bounds.append(Requirement.of(requirement, reason=group["reason"]))
    return Lock(
        recipe="install-mlcompute",
        label="0.1a3",
        python=PINS["python"],
        platform=f"macos11-{arch}",
        bounds=tuple(bounds),
        from_source=tuple(PINS["lock"]["from_source"]),
        evidence=Evidence(PINS["lock"]["evidence"]),
    )


LOCKS = {arch: shipped_lock(arch) for arch in PINS["wheels"]}


@dataclass(frozen=True)
class Options:
    device: str = option(
        "any", "The ML Compute device to train on; all tries each.", choices=(*DEVICES, "all")
    )
    sha256: str = option("", "The archive's checksum. Default: that of its first download.")
    tf: str = option("", "The release. The fork is only 2.4.")
    python: str = option("", "The Python. The fork runs only on 3.8.")
    model: str = option("mlp", "The model of the smoke test.", choices=(*Smoke.MODELS, "all"))
    data: str = option("", "The smoke test's data: mnist, or a path. Default: the bundled digits.")


def plan(machine: Machine, options: Options) -> Plan:
    sha256 = options.sha256.strip().lower().removeprefix("sha256:")
    if sha256 and not re.fullmatch("[0-9a-f]{64}", sha256):
        raise BadInput(
            f"--sha256 {options.sha256[:80]!r} is not a checksum.",
            "Give the 64 hex digits that `shasum -a 256 FILE` prints.",
        )
    if machine.os != "macos" or machine.arch not in LOCKS:
        raise Unsupported(
            f"Apple's ML Compute fork needs a Mac with macOS 11, and this is {machine.os}.",
            "Run `tfrecipes doctor` for the recipes that fit.",
        )
    unpacked = WORK / "release"
    folder = unpacked / "tensorflow_macos" / machine.arch
    wheels = tuple(folder / f"{name}-*.whl" for name in PINS["wheels"][machine.arch])
    fetch = (Download(PINS["url"], sha256, ARCHIVE, max_mb=1024), Unpack(ARCHIVE, unpacked))
    devices = DEVICES if options.device == "all" else (options.device,)
    smokes = tuple(Smoke(options.model, device, options.data) for device in devices)
    steps = (
        Step("check", "Check for macOS 11 and Python 3.8", requirements(machine, options)),
        Step("env", "Make a Python 3.8 environment", (Environment(PINS["python"]),)),
        Step("download", "Download and unpack Apple's release", fetch, needs=("check",)),
        Step(
            "install",
            "Install the fork, its dependencies and tensorflow-datasets",
            (Install(LOCKS[machine.arch], wheels=wheels),),
        ),
        Step("smoke", "Prove it by training a model", smokes),
    )
    note = "Apple has archived this fork. On macOS 12 or later, install-metal replaces it."
    return Plan(steps, env="tf2.4-py3.8-mlcompute", notes=(note,))


def requirements(machine: Machine, options: Options) -> tuple[Require, ...]:
    is_too_new = machine.macos_at_least("12")
    fix = "Run `tfrecipes install-cpu`."
    if is_too_new:
        fix = "Run `tfrecipes install-metal`, its successor."
    macos = Require(
        machine.macos_at_least("11") and not is_too_new,
        "macOS 11",
        f"Apple's ML Compute fork runs only on macOS 11, and this Mac has {machine.os_version}.",
        fix,
    )
    python = Require(
        requested.requested_python(options.python) in ("", PINS["python"]),
        f"Python {PINS['python']}",
        f"Apple's fork is built only for Python {PINS['python']}, not {options.python}.",
        "Drop --python: a missing 3.8 is installed for you.",
    )
    release = Require(
        "2.4" in map(minor, requested.requested_releases(options.tf, None).versions),
        "TensorFlow 2.4",
        f"Apple's fork is TensorFlow 2.4, not {options.tf}.",
        "Drop --tf, or run `tfrecipes install-cpu`.",
    )
    return macs.native_process(machine), macos, python, release


RECIPE = Recipe(
    "Install Apple's ML Compute fork of TensorFlow 2.4, for macOS 11",
    plan,
    Options,
    evidence=Evidence.REHEARSED,
    locks=tuple(LOCKS.values()),
    example="m1-big-sur",
    pythons=("3.8",),
    # On Intel the official wheel is newer, and was reported to be faster.
    rank=lambda machine: 25 if machine.arch == "arm64" else None,
)

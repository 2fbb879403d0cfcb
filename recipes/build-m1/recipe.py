"""Build TensorFlow 2.6 natively on Apple silicon."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tfrecipes.knowledge import macs, wheels
from tfrecipes.knowledge.bazel import (
    Build,
    BuildOptions,
    Release,
    cpu_flags,
    load_pins,
    other_build,
    python_for,
    release_for,
    target,
    xcode,
)
from tfrecipes.model import Evidence, Machine, Notice, Plan, Probe, Recipe, Require, Smoke, option

PINS = load_pins(__file__)
RELEASE = Release.from_pins("build-m1", PINS)

XCODE = Probe(
    f"the whole of Xcode {PINS['xcode']['lowest']} or later",
    "With the Command Line Tools alone, this Bazel has no toolchain for darwin_arm64. Install "
    "Xcode, open it once, and run `sudo xcode-select -s /Applications/Xcode.app`.",
    ("xcodebuild", "-version"),
    pattern=r"^Xcode ([\d.]+)",
    at_least=PINS["xcode"]["lowest"],
)
DURATION = Notice(
    "This build takes hours: one user reports 1 h 47 min for the compile alone on an M1. "
    "`tfrecipes install-metal` takes minutes, and uses the GPU."
)
GRPCIO = "The lock's grpcio is a ready wheel. `tfrecipes build-m1.grpcio` builds one from source."


@dataclass(frozen=True)
class Options(wheels.Libraries, BuildOptions):
    cpu: str = option("", "The chip that will run the wheel. Default: any Apple silicon.")
    libclang: bool = option(
        False, "Also build libclang from LLVM; TensorFlow 2.7 and later use it."
    )


def plan(machine: Machine, options: Options) -> Plan:
    _, options = release_for(RELEASE, options)
    python = python_for(RELEASE, options, machine)
    cpu = target(options, machine, "arm64")
    # A lock of the user's has versions of its own, which these wheels would replace.
    built = [] if options.lock else [*RELEASE.from_source]
    if options.libclang:
        built.append("libclang")
    apple = Require(
        (machine.os, machine.arch) == ("macos", "arm64"),
        "a Mac with Apple silicon",
        f"This recipe builds on a Mac with Apple silicon, and this is {machine.os} on "
        f"{machine.arch}.",
        other_build(machine, RELEASE),
    )
    dependencies = wheels.use(python, "grpcio", *built, jobs=options.jobs, libraries=options)
    build = Build(
        RELEASE,
        machine,
        options,
        python,
        cpu,
        cpu_flags(cpu, "apple-clang", "13.0.0") if options.cpu else (),
        xcode.apple_clang(remote=bool(options.remote_executor)),
        requires=(apple, macs.native_process(machine), XCODE),
        smoke=Smoke("cnn"),
        dependencies=(replace(dependencies, on_request={"grpcio": GRPCIO}),),
        wheels=wheels.built(*built),
        flags=("--config=macos_arm64", *xcode.bazel_flags(PINS["xcode"]["deployment_target"])),
        notes=("This build runs on the CPU. `tfrecipes install-metal` uses the GPU.",),
        canaries=xcode.CANARIES,
        notices=(DURATION, *xcode.EVIDENCE),
    )
    return build.plan()


RECIPE = Recipe(
    "Build TensorFlow 2.6 natively on Apple silicon",
    plan,
    Options,
    evidence=Evidence.REHEARSED,
    locks=RELEASE.locks,
    example="m1",
    pythons=tuple(sorted(RELEASE.pythons)),
)

"""Build TensorFlow 2.6 natively on Apple silicon."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tfrecipes.knowledge import bazel, macs, wheels
from tfrecipes.knowledge.bazel import xcode
from tfrecipes.model import Evidence, Machine, Notice, Plan, Probe, Recipe, Require, Smoke, option

PINS = bazel.load_pins(__file__)
RELEASE = bazel.Release.from_pins("build-m1", PINS)

XCODE = Probe(
    what=f"the whole of Xcode {PINS['xcode']['lowest']} or later",
    fix="With the Command Line Tools alone, this Bazel has no toolchain for darwin_arm64. Install "
    "Xcode, open it once, and run `sudo xcode-select -s /Applications/Xcode.app`.",
    argv=("xcodebuild", "-version"),
    pattern=r"^Xcode ([\d.]+)",
    at_least=PINS["xcode"]["lowest"],
)
DURATION = Notice(
    "This build takes hours: one user reports 1 h 47 min for the compile alone on an M1. "
    "`tfrecipes install-metal` takes minutes, and uses the GPU."
)
GRPCIO = "The lock's grpcio is a ready wheel. `tfrecipes build-m1.grpcio` builds one from source."


@dataclass(frozen=True)
class Options(wheels.Libraries, bazel.BuildOptions):
    cpu: str = option("", "The chip that will run the wheel. Default: any Apple silicon.")
    libclang: bool = option(
        False, "Also build libclang from LLVM; TensorFlow 2.7 and later use it."
    )


def plan(machine: Machine, options: Options) -> Plan:
    # Only the pinned release builds here, so this refuses a --tf or a --ref that needs another.
    _, options = bazel.release_for(RELEASE, options)
    python = bazel.python_for(RELEASE, options, machine)

    apple_silicon = Require(
        (machine.os, machine.arch) == ("macos", "arm64"),
        what="a Mac with Apple silicon",
        cause=f"This recipe builds on a Mac with Apple silicon, and this is {machine.os} on "
        f"{machine.arch}.",
        fix=bazel.other_build(machine, RELEASE),
    )

    # With no flags for a chip, the wheel runs on any Apple silicon.
    cpu = bazel.target(options, machine, "arm64")
    cpu_flags = bazel.cpu_flags(cpu, "apple-clang", "13.0.0") if options.cpu else ()

    # Some of the pinned packages have no wheel for Apple silicon, so `build-deps` builds them.
    # A lock of the user's has versions of its own, which those wheels would replace.
    from_source = [] if options.lock else list(RELEASE.from_source)
    if options.libclang:
        from_source.append("libclang")
    build_deps = wheels.use(python, "grpcio", *from_source, jobs=options.jobs, libraries=options)
    build_deps = replace(build_deps, on_request={"grpcio": GRPCIO})

    build = bazel.Build(
        release=RELEASE,
        machine=machine,
        options=options,
        python=python,
        cpu=cpu,
        cpu_flags=cpu_flags,
        compiler=xcode.apple_clang(remote=bool(options.remote_executor)),
        requires=(apple_silicon, macs.native_process(machine), XCODE),
        smoke=Smoke("cnn"),
        dependencies=(build_deps,),
        wheels=wheels.built(*from_source),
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

"""Build TensorFlow on Linux for one CPU, such as one that the official wheels crash on."""

from __future__ import annotations

from tfrecipes.knowledge import bazel
from tfrecipes.model import Evidence, Lock, Machine, Plan, Recipe, Require, Smoke

RELEASE = bazel.Release.from_pins("build-old-cpu", bazel.load_pins(__file__))
#: gRPC clashes with glibc 2.30, Abseil with GCC 11, and BoringSSL makes every warning an error.
CANARIES = (
    "@boringssl//:crypto",
    "@com_google_absl//absl/synchronization:synchronization",
    "@com_google_protobuf//:protobuf",
    "@grpc//:grpc++",
)
#: Later releases have another name for gRPC's repository.
LATER_CANARIES = (*CANARIES[:-1], "@com_github_grpc_grpc//:grpc++")


def plan(machine: Machine, options: bazel.GccOptions) -> Plan:
    release, options = bazel.release_for(RELEASE, options)
    python = bazel.python_for(release, options, machine)
    compiler = bazel.gcc_for(release, options, python)
    cpu = bazel.target(options, machine, "x86_64")
    linux = Require(
        (machine.os, machine.process_arch) == ("linux", "x86_64") and bool(machine.glibc),
        what="Linux on x86_64, with glibc",
        cause=f"This recipe builds on Linux x86_64 with glibc, and this is {machine.os_version} on "
        f"{machine.process_arch}.",
        fix=bazel.other_build(machine, RELEASE),
    )
    build = bazel.Build(
        release=release,
        machine=machine,
        options=options,
        python=python,
        cpu=cpu,
        cpu_flags=bazel.cpu_flags(cpu, compiler.family, compiler.version),
        compiler=compiler,
        requires=(linux,),
        smoke=Smoke("mlp-dropout"),
        # XLA brings all of LLVM into the build. Later releases need LLVM anyway.
        answers={"TF_ENABLE_XLA": "0"} if release.is_default else {},
        canaries=CANARIES if release.is_default else LATER_CANARIES,
    )
    return build.plan()


def shipped_locks() -> tuple[Lock, ...]:
    locks = list(RELEASE.locks)
    for release in bazel.other_releases(RELEASE):
        locks += release.locks
    return tuple(locks)


RECIPE = Recipe(
    "Build TensorFlow 2.1 to 2.20 on Linux for any x86_64 CPU",
    plan,
    bazel.GccOptions,
    evidence=Evidence.REHEARSED,
    locks=shipped_locks(),
    example="xeon-x5670",
    pythons=RELEASE.pythons,
)

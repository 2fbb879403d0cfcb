"""Build TensorFlow 2.1 on Linux for a CPU that the official wheels crash on."""

from __future__ import annotations

from tfrecipes.knowledge import bazel
from tfrecipes.model import Evidence, Machine, Plan, Recipe, Require, Smoke

RELEASE = bazel.Release.from_pins("build-old-cpu", bazel.load_pins(__file__))
#: gRPC clashes with glibc 2.30, Abseil with GCC 11, and BoringSSL makes every warning an error.
CANARIES = (
    "@boringssl//:crypto",
    "@com_google_absl//absl/synchronization:synchronization",
    "@com_google_protobuf//:protobuf",
    "@grpc//:grpc++",
)


def plan(machine: Machine, options: bazel.GccOptions) -> Plan:
    python = bazel.python_for(RELEASE, options, machine)
    cpu = bazel.target(options, machine, "x86_64")
    linux = Require(
        (machine.os, machine.process_arch) == ("linux", "x86_64") and bool(machine.glibc),
        "Linux on x86_64, with glibc",
        f"This recipe builds on Linux x86_64 with glibc, and this is {machine.os_version} on "
        f"{machine.process_arch}.",
        bazel.other_build(machine, RELEASE),
    )
    return bazel.Build(
        RELEASE,
        machine,
        options,
        python,
        cpu,
        bazel.cpu_flags(cpu, "gcc", bazel.ERA_GCC),
        bazel.gcc_for(RELEASE, options, python),
        requires=(linux,),
        smoke=Smoke("mlp-dropout"),
        answers={"TF_ENABLE_XLA": "0"},  # XLA brings all of LLVM into the build.
        canaries=CANARIES,
    ).plan()


RECIPE = Recipe(
    "Build TensorFlow 2.1 on Linux for any x86_64 CPU, with or without AVX",
    plan,
    bazel.GccOptions,
    evidence=Evidence.REHEARSED,
    locks=RELEASE.locks,
    example="xeon-x5670",
    pythons=RELEASE.pythons,
)

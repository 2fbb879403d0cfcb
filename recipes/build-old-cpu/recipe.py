"""Build TensorFlow 2.1 on Linux for a CPU that the official wheels crash on."""

from __future__ import annotations

from dataclasses import dataclass

from tfrecipes.knowledge.bazel import Build, other_build, python_for
from tfrecipes.knowledge.bazel_compilers import ERA_GCC, cpu_flags, era_gcc, system_gcc
from tfrecipes.knowledge.bazel_options import BuildOptions, target
from tfrecipes.knowledge.bazel_pins import Release
from tfrecipes.knowledge.pins import load_pins
from tfrecipes.model import Evidence, Machine, Plan, Recipe, Require, Smoke, option

RELEASE = Release.from_pins("build-old-cpu", load_pins(__file__))
#: gRPC clashes with glibc 2.30, Abseil with GCC 11, and BoringSSL makes every warning an error.
CANARIES = (
    "@boringssl//:crypto",
    "@com_google_absl//absl/synchronization:synchronization",
    "@com_google_protobuf//:protobuf",
    "@grpc//:grpc++",
)


@dataclass(frozen=True)
class Options(BuildOptions):
    compiler: str = option("", "`system`, or a GCC's path. Default: GCC 9 from conda-forge.")


def plan(machine: Machine, options: Options) -> Plan:
    python = python_for(RELEASE, options, machine)
    cpu = target(options, machine, "x86_64")
    compiler = era_gcc(python)
    if options.compiler:
        compiler = system_gcc(options.compiler, for_old_release=RELEASE.is_chosen(options))
    linux = Require(
        (machine.os, machine.process_arch) == ("linux", "x86_64") and bool(machine.glibc),
        "Linux on x86_64, with glibc",
        f"This recipe builds on Linux x86_64 with glibc, and this is {machine.os_version} on "
        f"{machine.process_arch}.",
        other_build(machine, RELEASE),
    )
    return Build(
        RELEASE,
        machine,
        options,
        python,
        cpu,
        cpu_flags(cpu, "gcc", ERA_GCC),
        compiler,
        requires=(linux,),
        smoke=Smoke("mlp-dropout"),
        answers={"TF_ENABLE_XLA": "0"},  # XLA brings all of LLVM into the build.
        canaries=CANARIES,
    ).plan()


RECIPE = Recipe(
    "Build TensorFlow 2.1 on Linux for any x86_64 CPU, with or without AVX",
    plan,
    Options,
    evidence=Evidence.REHEARSED,
    locks=RELEASE.locks,
    example="xeon-x5670",
    pythons=RELEASE.pythons,
)

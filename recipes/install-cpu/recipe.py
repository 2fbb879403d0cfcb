"""Install an official TensorFlow wheel that runs on the CPU."""

from __future__ import annotations

from tfrecipes.knowledge import releases
from tfrecipes.knowledge.cuda import cuda_requires, main_card, wheels_for
from tfrecipes.knowledge.installs import InstallOptions, choose, install_steps, shipped_lock
from tfrecipes.knowledge.macs import native_process
from tfrecipes.knowledge.pins import load_pins
from tfrecipes.knowledge.windows import NEEDS_WSL
from tfrecipes.model import Evidence, Gpu, Lock, Machine, Plan, Recipe, Require, minor

NAME = "install-cpu"


def shipped_locks() -> tuple[Lock, ...]:
    locks = []
    for platform, rows in load_pins(__file__)["rows"].items():
        os, arch = platform.split("-")
        wheels = releases.cpu_wheels(os, arch)
        for row in rows:
            evidence = Evidence(row["evidence"])
            locks.append(shipped_lock(NAME, wheels, row["tf"], row["python"], evidence))
    return tuple(locks)


LOCKS = shipped_locks()


def plan(machine: Machine, options: InstallOptions) -> Plan:
    wheels = releases.cpu_wheels(machine.os, machine.arch)
    choice = choose(NAME, machine, options, wheels, LOCKS)
    steps = install_steps(choice, options, requires=[native_python(machine)])
    notes = list(choice.notes)
    gpu = main_card(machine) or machine.gpu("apple", "amd")
    if gpu is not None:
        advice = gpu_advice(gpu, machine, choice.wheel.version)
        notes.append(f"This environment does not use the {gpu.name}. {advice}")
    return Plan(steps, env=choice.env, notes=tuple(notes))


def native_python(machine: Machine) -> Require:
    if machine.os == "macos":
        return native_process(machine)
    return Require(
        machine.process_arch == machine.arch,
        "a 64-bit Python",
        f"This Python is {machine.process_arch}, and TensorFlow has 64-bit wheels only.",
        "Start tfrecipes with a 64-bit Python, on a 64-bit system.",
    )


def gpu_advice(gpu: Gpu, machine: Machine, version: str) -> str:
    """Say which recipe uses the machine's GPU with this release, or why none can."""
    if machine.os == "macos":
        if gpu.vendor == "nvidia":
            return "No wheel has CUDA for macOS: see `tfrecipes build-cuda-macos --help`."
        plugin = releases.metal_plugin(version, machine.arch)
        if plugin is None:
            return f"No Metal plugin loads into {minor(version)} here: see `install-metal`."
        if not machine.macos_at_least(plugin.macos):
            return f"Its Metal plugin needs macOS {plugin.macos} or later."
        return "`tfrecipes install-metal` uses it."

    if machine.os == "windows":
        with_cuda = [wheel.version for wheel in wheels_for(machine)]
        if version not in with_cuda:
            return NEEDS_WSL
    if gpu.vendor != "nvidia" or machine.arch != "x86_64":
        return "On Linux, the official wheels drive only NVIDIA GPUs, on x86_64."
    for require in cuda_requires(machine, version):
        if not require.holds:
            return f"{require.cause} {require.fix}"
    return "`tfrecipes install-cuda` uses it."


RECIPE = Recipe(
    "Install an official wheel for the CPU: any release from 1.13 on",
    plan,
    InstallOptions,
    evidence=Evidence.RAN,
    locks=LOCKS,
    pythons=("3.7", "3.8", "3.9"),
    rank=30,
    is_fallback=True,
)

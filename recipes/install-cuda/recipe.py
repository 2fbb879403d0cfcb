"""Install TensorFlow with NVIDIA's CUDA wheels, for a GPU on Linux."""

from __future__ import annotations

from tfrecipes.knowledge import releases
from tfrecipes.knowledge.cuda import cuda_requires
from tfrecipes.knowledge.installs import (
    InstallOptions,
    NoWheel,
    choose,
    install_steps,
    shipped_lock,
)
from tfrecipes.knowledge.pins import load_pins
from tfrecipes.model import Evidence, Machine, Plan, Recipe, Unsupported

NAME = "install-cuda"
WHEELS = releases.cuda_wheels()
LOCKS = tuple(
    shipped_lock(NAME, WHEELS, row["tf"], row["python"], Evidence(row["evidence"]))
    for row in load_pins(__file__)["rows"]
)


def plan(machine: Machine, options: InstallOptions) -> Plan:
    if (machine.os, machine.arch, machine.process_arch) != ("linux", "x86_64", "x86_64"):
        raise Unsupported(
            f"The CUDA wheels are for Linux on x86_64, not {machine.os} on {machine.process_arch}.",
            "Run `tfrecipes doctor` for the recipes that fit.",
        )
    # An older GPU gets the newest release that still has kernels for it.
    usable = [w for w in WHEELS if all(need.holds for need in cuda_requires(machine, w.version))]
    try:
        try:
            choice = choose(NAME, machine, options, usable or WHEELS, LOCKS)
        except NoWheel:
            choice = choose(NAME, machine, options, WHEELS, LOCKS)
    except NoWheel as error:
        # If there is no CPU wheel for the pair either, the input is wrong, and this call raises
        # that error.
        choose("TensorFlow", machine, options, releases.cpu_wheels(machine.os, machine.arch))
        problem = error.problems[0]
        raise Unsupported(problem.cause, f"{problem.fix} Or run install-cpu.") from error
    requires = cuda_requires(machine, choice.wheel.version)
    steps = install_steps(choice, options, device="gpu", requires=requires)
    return Plan(steps, env=choice.env, notes=choice.notes)


RECIPE = Recipe(
    "Install TensorFlow with CUDA for an NVIDIA GPU on Linux",
    plan,
    InstallOptions,
    evidence=Evidence.RESOLVED,
    locks=LOCKS,
    example="linux-nvidia",
    pythons=("3.9", "3.12"),
    rank=20,
)

"""Persist XLA's flags in an environment, and show what they really do."""

import re
import shlex
from dataclasses import dataclass

from tfrecipes.model import (
    ENV,
    Action,
    BadInput,
    Evidence,
    Job,
    Machine,
    Plan,
    Recipe,
    Require,
    Step,
    option,
)

DEVICES = ("--tf_xla_enable_xla_devices",)
AUTO_JIT = ("--tf_xla_auto_jit=2", "--tf_xla_cpu_global_jit")


@dataclass(frozen=True)
class Options:
    auto_jit: bool = option(False, "Also compile automatically. It can be faster or slower.")
    flags: str = option("", "More flags to persist, as in --flags='--tf_xla_min_cluster_size=8'.")
    model: str = option(
        "", "What to time, as for `bench`. Default: matmul, or mlp with --auto-jit."
    )
    repeats: int = option(
        4, "Fresh processes with the flags, and as many without; 0 times nothing."
    )
    cpu_only: bool = option(False, "On a Mac: the environment has no Metal plugin.")
    undo: bool = option(False, "Remove the flags that this recipe persisted.")


def plan(machine: Machine, options: Options) -> Plan:
    if options.undo:
        return _steps("Remove the persisted flags", persist=(Job("bench.xla_undo", {"env": ENV}),))
    for flag in options.flags.split():
        if not re.fullmatch(r"--\w+(=[^'\"]*)?", flag):
            raise BadInput(f"{flag!r} is not a flag.", "Write --name or --name=value, unquoted.")
    if not 0 <= options.repeats <= 50:
        raise BadInput(f"--repeats cannot be {options.repeats}.", "Give 0 to 50.")
    auto_jit = AUTO_JIT if options.auto_jit else ()
    flags = " ".join([*DEVICES, *auto_jit, *options.flags.split()])
    # Automatic compilation never touches a lone matmul.
    model = options.model or ("mlp" if options.auto_jit else "matmul")
    has_metal_gpu = machine.os == "macos" and machine.gpu("apple", "amd")
    no_metal = Require(
        options.cpu_only or not has_metal_gpu,
        "an environment without Metal",
        "This Mac's GPU runs TensorFlow through Metal, which has no XLA.",
        "Use `tune` instead, or add --cpu-only for an environment without the Metal plugin.",
    )
    timing = {"flags": flags, "model": model, "repeats": str(options.repeats)}
    return _steps(
        detect=(no_metal, Job("bench.xla_detect", {"env": ENV, "model": model})),
        persist=(Job("bench.xla_persist", {"env": ENV, "flags": flags}),),
        verify=(Job("bench.xla_verify", {"env": ENV}),),
        bench=(Job("bench.xla_bench", {"env": ENV, **timing}),) if options.repeats else (),
        change=f"Try TF_XLA_FLAGS={shlex.quote(flags)}, then persist it",
    )


def _steps(
    change: str,
    *,
    detect: tuple[Action, ...] = (),
    persist: tuple[Action, ...] = (),
    verify: tuple[Action, ...] = (),
    bench: tuple[Action, ...] = (),
) -> Plan:
    """Return the same four steps, whichever of them have work. `change` describes `persist`."""
    steps = (
        Step("detect", "See what TensorFlow does with no flags", detect),
        Step("persist", change, persist),
        Step("verify", "Check that the flags arrive, and whether XLA compiles", verify),
        Step("bench", "Time the flags on against off", bench, needs=("detect",)),
    )
    return Plan(steps)


RECIPE = Recipe(
    "Persist XLA's flags in an environment, and measure what they do",
    plan,
    Options,
    evidence=Evidence.RAN,
    pythons=("3.7",),
)

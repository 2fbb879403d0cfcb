"""Install conda-forge's TensorFlow, which runs on x86_64 CPUs that have no AVX."""

from __future__ import annotations

from dataclasses import dataclass

from tfrecipes.knowledge import requested
from tfrecipes.knowledge.choice import Candidate, best
from tfrecipes.knowledge.installs import InstallOptions, NoWheel
from tfrecipes.knowledge.pins import load_pins
from tfrecipes.model import (
    CondaEnvironment,
    CondaLock,
    Evidence,
    Machine,
    Plan,
    Recipe,
    Require,
    Smoke,
    Step,
    Unsupported,
    minor,
    version_tuple,
)

PINS = load_pins(__file__)
BUILD_INSTEAD = "`tfrecipes build-old-cpu` compiles TensorFlow for any x86_64 CPU, in hours."


@dataclass(frozen=True)
class Row:
    """One of conda-forge's builds, which has a shipped lock."""

    tf: str
    python: str
    #: The newest instruction set that the build cannot do without.
    needs: str


ROWS = tuple(Row(**row) for row in PINS["rows"])


def choose(machine: Machine, request: requested.ReleaseRequest, python: str) -> Row:
    """Return the newest build that the user accepts and the CPU can run.

    Each build brings its own Python, so the installed ones do not count.
    """
    offered = {}
    for row in ROWS:
        if row.tf in request.versions and python in ("", row.python):
            candidate = Candidate(row.tf, row.python, runs=row.needs in machine.cpu_features)
            offered[candidate] = row
    if not offered:
        choices = ", or ".join(f"--tf {row.tf} (Python {row.python})" for row in ROWS)
        raise NoWheel(
            f"install-no-avx has no build for {request.describe(python)}.",
            f"Choose {choices}. {BUILD_INSTEAD}",
        )
    return offered[best(offered)]


def requires(machine: Machine, row: Row) -> tuple[Require, ...]:
    feature = row.needs.upper().replace("_", ".")
    return (
        Require(
            machine.process_arch == machine.arch,
            "a 64-bit system",
            f"conda-forge's TensorFlow is 64-bit, and this Python is {machine.process_arch}.",
            "Use a 64-bit distribution or container.",
        ),
        Require(
            version_tuple(machine.glibc) >= version_tuple(PINS["glibc"]),
            f"glibc {PINS['glibc']} or later",
            f"conda-forge's TensorFlow needs glibc {PINS['glibc']} or later, and this machine has "
            f"{machine.glibc or 'another C library'}.",
            "Use a newer glibc-based distribution or container.",
        ),
        Require(
            row.needs in machine.cpu_features,
            f"a CPU with {feature}",
            f"conda-forge's TensorFlow {row.tf} needs {feature}, which this CPU ({machine.cpu}) "
            "lacks.",
            BUILD_INSTEAD,
        ),
    )


def plan(machine: Machine, options: InstallOptions) -> Plan:
    if (machine.os, machine.arch) != ("linux", "x86_64"):
        raise Unsupported(
            f"install-no-avx is for Linux on x86_64, and this is {machine.os} on {machine.arch}.",
            "Run `tfrecipes doctor` for the recipe that fits.",
        )
    if options.lock:
        raise Unsupported(
            f"{options.lock.path} locks an official wheel, and install-no-avx installs none.",
            "Pass your own packages with --requirements instead.",
        )
    python = requested.requested_python(options.python)
    request = requested.requested_releases(options.tf, options.requirements)
    row = choose(machine, request, python)

    lock = CondaLock("install-no-avx", f"tf{row.tf}-py{row.python}-linux-x86_64")
    install = CondaEnvironment(lock, fixed=tuple(PINS["fixed"]), extra=options.requirements)
    summary = f"Install conda-forge's TensorFlow {row.tf} with Python {row.python}"
    steps = (
        Step("install", summary, (*requires(machine, row), install)),
        Step("smoke", "Prove it by training a model", (Smoke(options.model, data=options.data),)),
    )
    notes = list(request.notes)
    if "avx" in machine.cpu_features:
        notes.append(
            "This CPU has AVX, so it can also run the newer releases of `tfrecipes install-cpu`."
        )
    return Plan(steps, env=f"tf{minor(row.tf)}-py{row.python}-no-avx", notes=tuple(notes))


RECIPE = Recipe(
    "Install conda-forge's build, for a CPU without AVX",
    plan,
    InstallOptions,
    evidence=Evidence.RAN,
    example="xeon-x5670",
    pythons=("3.7", "3.9"),
    rank=40,
)

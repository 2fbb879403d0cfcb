"""Install TensorFlow with its own CUDA and cuDNN, for an NVIDIA GPU."""

from __future__ import annotations

from dataclasses import replace

from tfrecipes.knowledge import cuda, releases
from tfrecipes.knowledge.installs import (
    Choice,
    InstallOptions,
    NoWheel,
    choose,
    install_steps,
    shipped_lock,
)
from tfrecipes.knowledge.pins import load_pins
from tfrecipes.knowledge.windows import LAST_WITH_CUDA, NEEDS_WSL
from tfrecipes.model import (
    Action,
    ConnectCuda,
    Evidence,
    Lock,
    Machine,
    Plan,
    Recipe,
    Require,
    SetVariables,
    Unsupported,
)

NAME = "install-cuda"
#: The driver's default is too small for the kernels that it compiles, so every start would wait.
KEEP_KERNELS = {"CUDA_CACHE_MAXSIZE": str(4 << 30)}


def shipped_locks() -> tuple[Lock, ...]:
    locks = []
    for row in load_pins(__file__)["rows"]:
        builds = releases.gpu_wheels(row.get("os", "linux"))
        wheels = [cuda.with_libraries(wheel, pre_turing="pre_turing" in row) for wheel in builds]
        evidence = Evidence(row["evidence"])
        locks.append(shipped_lock(NAME, wheels, row["tf"], row["python"], evidence))
    return tuple(locks)


LOCKS = shipped_locks()


def plan(machine: Machine, options: InstallOptions) -> Plan:
    if machine.process_arch != "x86_64" or not cuda.wheels_for(machine):
        raise Unsupported(
            "The CUDA wheels are for Linux and Windows on x86_64, "
            f"not {machine.os} on {machine.process_arch}.",
            "Run `tfrecipes doctor` for the recipes that fit.",
        )
    choice = choose_or_explain(machine, options)
    version = choice.wheel.version
    build = cuda.build_of(version, machine.os)
    card = cuda.main_card(machine)
    if cuda.compiler_is_too_new(machine):  # The driver then compiles for XLA itself.
        choice = replace(choice, install=replace(choice.install, without=(cuda.COMPILER,)))

    connect: list[Action] = [ConnectCuda(version, build.conda, build.conda_specs)]
    if hidden := cuda.visible_cards(machine, version):
        connect.append(SetVariables(hidden, "it cannot drive every card"))
    if card and card.compute_capability and not build.has_kernels(card.compute_capability):
        connect.append(SetVariables(KEEP_KERNELS, "compile the card's kernels only once"))

    requires = (*cuda.cuda_requires(machine, version), *_lock_requires(machine, options, version))
    steps = install_steps(choice, options, device="gpu", requires=requires, audits=connect)
    notes = [*choice.notes, *cuda.notes(machine, version)]
    if machine.os == "windows" and not options.tf:
        notes.append(f"Releases after {LAST_WITH_CUDA} use the GPU only in WSL 2.")
    return Plan(steps, env=choice.env, notes=tuple(notes))


def choose_or_explain(machine: Machine, options: InstallOptions) -> Choice:
    """Choose a GPU build. If there is none, say whether the input or the system is at fault."""
    try:
        return choose(NAME, machine, options, cuda.wheels_for(machine), LOCKS)
    except NoWheel as error:
        # If there is no CPU wheel for the pair either, the input is wrong, and this raises that.
        choose("TensorFlow", machine, options, releases.cpu_wheels(machine.os, machine.arch))
        if machine.os == "windows":
            raise Unsupported(error.problems[0].cause, NEEDS_WSL) from error
        raise


def _lock_requires(machine: Machine, options: InstallOptions, version: str) -> list[Require]:
    """A user's own lock may have been made for a later card."""
    if not (options.lock and cuda.needs_older_cudnn(machine, version)):
        return []
    return [
        Require(
            not any(line.clashes_with(cuda.PRE_TURING) for line in options.lock.items),
            cuda.PRE_TURING.text,
            f"{options.lock.path} has too late a cuDNN for this card. {cuda.PRE_TURING.reason}",
            f"Drop --lock, and pass --tf {version}.",
        )
    ]


RECIPE = Recipe(
    "Install TensorFlow with CUDA for an NVIDIA GPU (on Windows, up to 2.10)",
    plan,
    InstallOptions,
    evidence=Evidence.REHEARSED,
    locks=LOCKS,
    example="linux-nvidia",
    pythons=("3.9", "3.12"),
    rank=20,
)

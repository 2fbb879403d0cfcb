"""Install TensorFlow with the Metal plugin that loads into it, for a Mac's GPU."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tfrecipes.knowledge import macs, releases, wheels
from tfrecipes.knowledge.installs import (
    Choice,
    InstallOptions,
    NoWheel,
    choose,
    install_steps,
    shipped_lock,
)
from tfrecipes.knowledge.pins import load_pins
from tfrecipes.knowledge.releases import Wheel
from tfrecipes.model import (
    ENV,
    Action,
    Evidence,
    Job,
    Lock,
    Machine,
    Plan,
    Problem,
    Recipe,
    Require,
    Requirement,
    SetVariables,
    Step,
    Unsupported,
    Use,
    minor,
    option,
    version_tuple,
)
from tfrecipes.model.requirements import project_name

NAME = "install-metal"
PINS = load_pins(__file__)
#: The packages that build-deps must build on arm64, for each release that needs any.
BUILT: dict[str, list[str]] = PINS["built"]
NO_FUSION = SetVariables(macs.NO_FUSION, "the plugin's fused dense layers drop their ReLU")


@dataclass(frozen=True)
class Options(wheels.Libraries, InstallOptions):
    gpu: bool = option(True, "Install the Metal plugin, and prove it on the GPU.")


def pairs(arch: str) -> tuple[Wheel, ...]:
    """Return each release with its plugin, oldest first."""
    # The table's wheels leave out the first releases, whose dependencies must be built.
    first = []
    if arch == "arm64":
        for version in BUILT:
            plugin = releases.metal_plugin(version)
            if plugin is None:
                continue
            wheel = Wheel(
                package="tensorflow-macos",
                version=version,
                os="macos",
                arch=arch,
                pythons=plugin.pythons,
                system=plugin.macos,
                plugin=plugin.version,
            )
            first.append(wheel)
    return (*first, *releases.metal_wheels(arch))


def built_for(version: str, arch: str) -> list[str]:
    """Return the pins of the packages that must be built from source for a release."""
    return BUILT.get(version, []) if arch == "arm64" else []


def with_built(lock: Lock, built: list[str]) -> Lock:
    """Return the lock with each package that build-deps builds pinned to the built version."""
    bounds = (
        Requirement.of(pin, reason="It has no arm64 wheel, and build-deps builds this one.")
        for pin in built
    )
    sources = sorted({*lock.from_source, *map(project_name, built)})
    return replace(lock, bounds=(*lock.bounds, *bounds), from_source=tuple(sources))


def shipped_locks() -> tuple[Lock, ...]:
    locks = []
    for arch, rows in PINS["rows"].items():
        offered = pairs(arch)
        for row in rows:
            lock = shipped_lock(NAME, offered, row["tf"], row["python"], Evidence(row["evidence"]))
            locks.append(with_built(lock, built_for(row["tf"], arch)))
    return tuple(locks)


LOCKS = shipped_locks()


def plan(machine: Machine, options: Options) -> Plan:
    choice = choose_pair(machine, options)
    install = choice.install
    wheel = choice.wheel

    build_steps: list[Use] = []
    built = built_for(wheel.version, machine.arch)
    if built:
        # A shipped lock has these pins already, and a user's lock is installed as it is.
        if isinstance(install.lock, Lock) and install.lock not in LOCKS:
            install = replace(install, lock=with_built(install.lock, built))
        install = replace(install, wheels=wheels.built(*built))
        build_steps.append(wheels.use(choice.python, *built, libraries=options))

    audits: list[Action] = []
    if options.gpu:
        audits = [NO_FUSION, Job("audit.metal", {"env": ENV})]
    else:
        # The same lock is used, so that `setup` needs no download after a GPU has failed its test.
        install = replace(install, without=(releases.METAL,))
        wheel = replace(wheel, plugin="")

    choice = replace(choice, install=install, wheel=wheel)
    env_step, install_step, smoke_step = install_steps(
        choice,
        options,
        device="gpu" if options.gpu else "cpu",
        requires=system_requires(machine),
        audits=audits,
    )
    if options.gpu:
        # Only training needs the GPU, so `install-metal.install` works on a virtual Mac too.
        smoke_step = replace(smoke_step, actions=(gpu_require(machine), *smoke_step.actions))
    steps: tuple[Step | Use, ...] = (env_step, *build_steps, install_step, smoke_step)
    return Plan(steps, env=choice.env, notes=(*choice.notes, *advice(wheel, machine)))


def choose_pair(machine: Machine, options: Options) -> Choice:
    if machine.os != "macos":
        raise Unsupported(
            f"install-metal needs a Mac, and this is {machine.os}.",
            "`nox -s verify-metal` checks its locks and wheels on any machine.",
        )
    unmet = [Problem(need.cause, need.fix) for need in system_requires(machine) if not need.holds]
    offered = list(pairs(machine.arch))
    if options.lock and not options.gpu:  # That lock need not list the plugin.
        offered = [replace(pair, plugin="") for pair in offered]
    try:
        choice = choose(NAME, machine, options, offered, LOCKS)
    except NoWheel as error:
        raise Unsupported.of([*unmet, *error.problems]) from error
    if not machine.macos_at_least(macs.OLDEST_METAL_MACOS):  # No other release would do either.
        raise Unsupported.of(unmet)
    return choice


def system_requires(machine: Machine) -> tuple[Require, ...]:
    big_sur = machine.arch == "arm64" and machine.macos_at_least("11")
    alternative = "install-mlcompute" if big_sur else "install-cpu"
    macos = Require(
        machine.macos_at_least(macs.OLDEST_METAL_MACOS),
        "a macOS that Apple's Metal plugin supports",
        f"The Metal plugin needs macOS {macs.OLDEST_METAL_MACOS} or later, "
        f"and this Mac has {machine.os_version}.",
        f"Update macOS, or run `tfrecipes {alternative}`.",
    )
    return macs.native_process(machine), macos


def gpu_require(machine: Machine) -> Require:
    found = ", ".join(gpu.name for gpu in machine.gpus) or "none (a virtual Mac has none)"
    return Require(
        macs.metal_gpu(machine) is not None,
        "an Apple or AMD GPU",
        f"The Metal plugin needs an Apple or AMD GPU, and this Mac has {found}.",
        "Pass --no-gpu, or run `tfrecipes install-cpu`.",
    )


def older_pair(version: str, machine: Machine) -> list[str]:
    """Suggest, for a GPU that failed, the newest earlier pair that fuses nothing by default."""
    if macs.metal_gpu(machine) is None:
        return []
    for pair in reversed(pairs(machine.arch)):
        is_older = version_tuple(minor(pair.version)) < version_tuple(minor(version))
        if is_older and not macs.fuses(pair.plugin) and machine.macos_at_least(pair.system):
            return [
                f"To try the GPU with an older pair, TensorFlow {pair.version} and plugin "
                f"{pair.plugin}: tfrecipes install-metal --tf {pair.version}"
            ]
    return []


def advice(pair: Wheel, machine: Machine) -> list[str]:
    if not pair.plugin:
        return older_pair(pair.version, machine)
    notes = ["Metal cannot run XLA, so leave jit_compile off."]
    if minor(pair.version) == "2.11":
        notes.append("This release's new optimizers use XLA: take tf.keras.optimizers.legacy's.")
    return notes


RECIPE = Recipe(
    "Install TensorFlow with Apple's Metal plugin, for a Mac's GPU",
    plan,
    Options,
    evidence=Evidence.RESOLVED,
    locks=LOCKS,
    example="m1",
    pythons=("3.8", "3.9"),
    rank=10,
)

"""What every recipe that installs wheels shares: its flags, its choice of release, its steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Optional

from tfrecipes.knowledge import cuda, requested
from tfrecipes.knowledge.user_requirements import beside
from tfrecipes.model import (
    Action,
    BadInput,
    Environment,
    Evidence,
    Install,
    Lock,
    Machine,
    Require,
    Requirement,
    Requirements,
    Smoke,
    Step,
    Unsupported,
    minor,
    option,
    version_tuple,
)
from tfrecipes.model.targets import Target
from tfrecipes.tables import releases
from tfrecipes.tables.releases import Wheel


@dataclass(frozen=True)
class InstallOptions:
    """The flags of a recipe that installs wheels. Subclass it to add more."""

    tf: str = option("", "The release: 2.4 or 2.4.1. Default: the newest for an installed Python.")
    python: str = option("", "The Python, as X.Y. A missing one comes from conda-forge.")
    requirements: Optional[Requirements] = option(
        None, "A file of packages to install too, in any usual format. It may name the release."
    )
    lock: Optional[Requirements] = option(None, "Install exactly this lock, made by --export.")
    model: str = option("mlp", "The model of the smoke test.", choices=(*Smoke.MODELS, "all"))
    data: str = option("", "The smoke test's data: mnist, or a path. Default: the bundled digits.")


class NoWheel(BadInput):
    """The release and the Python both exist, but this recipe has no wheel for the pair."""


@dataclass(frozen=True)
class Choice:
    """The release and Python that a recipe will install."""

    wheel: Wheel
    python: str
    install: Install
    #: What the wheel asks of the machine.
    requires: tuple[Require, ...]
    notes: tuple[str, ...] = ()

    @property
    def env(self) -> str:
        """Return a name for the environment, such as `tf2.4-py3.7`."""
        suffix = "-metal" if self.wheel.plugin else "-cuda" if self.wheel.has_cuda else ""
        return f"tf{minor(self.wheel.version)}-py{self.python}{suffix}"


def lock_for(recipe: str, wheel: Wheel, python: str, evidence: Evidence = Evidence.PLANNED) -> Lock:
    """Return the lock of one wheel on one Python, with the release table's bounds."""
    package = f"{wheel.package}[{wheel.extra}]" if wheel.extra else wheel.package
    label = f"tf{wheel.version}{wheel.variant}"
    pins = [
        Requirement.of(f"{package}=={wheel.version}", reason="The release that this lock is for.")
    ]
    if wheel.plugin:
        label += f"-metal{wheel.plugin}"
        pins.append(
            Requirement.of(
                f"{releases.METAL}=={wheel.plugin}", reason="The plugin that loads into it."
            )
        )
    pins += wheel.libraries
    bounds = (*pins, *releases.lock_bounds(wheel.version))
    sources = releases.from_source(wheel.version, python)
    return Lock(recipe, label, python, wheel.platform, bounds, sources, evidence)


def shipped_lock(
    recipe: str, wheels: Sequence[Wheel], version: str, python: str, evidence: Evidence
) -> Lock:
    """Return an entry for `Recipe.locks`."""
    for wheel in wheels:
        if wheel.version == version and python in wheel.pythons:
            return lock_for(recipe, wheel, python, evidence)
    raise BadInput(f"{recipe} has no wheel of TensorFlow {version} for Python {python}.")


def wheel_requires(machine: Machine, wheel: Wheel) -> tuple[Require, ...]:
    """Return what a wheel requires of the operating system and the CPU."""
    name = f"TensorFlow {wheel.version}"
    if wheel.plugin:
        name += " with Metal"
    if wheel.os == "macos":
        holds = machine.macos_at_least(wheel.system)
        need, has = f"macOS {wheel.system}", machine.os_version
        fix = "Update macOS, or choose an older release with --tf."
    elif wheel.os == "windows":
        holds = version_tuple(machine.os_version) >= version_tuple(wheel.system)
        need, has, fix = f"Windows {wheel.system}", machine.os_version, "Update Windows."
    else:
        holds = version_tuple(machine.glibc) >= version_tuple(wheel.system)
        need, has = f"glibc {wheel.system}", machine.glibc or "another C library"
        fix = "Use a newer glibc-based distribution or container"
        fix += ", or pass --tf 2.20." if machine.glibc and wheel.system != "2.17" else "."
    cause = f"{name} needs {need} or later, and this machine has {has}."
    system = Require(holds, f"{need} or later", cause, fix)
    if wheel.arch != "x86_64":
        return (system,)
    needed = releases.cpu_features(wheel.version)
    missing = " and ".join(sorted(needed - machine.cpu_features)).upper()
    if "avx" in machine.cpu_features:
        fix = "Choose another patch release with --tf: only this one needs it."
    elif wheel.os == "linux":
        fix = "Run `tfrecipes install-no-avx`, which installs a build that does without."
    else:
        its = "macOS" if wheel.os == "macos" else "Windows"
        fix = f"No wheel for {its} does without it. Run Linux, then `tfrecipes install-no-avx`."
    cause = f"{name} needs {missing}, which this CPU ({machine.cpu}) lacks."
    what = f"a CPU with {' and '.join(sorted(needed)).upper()}"
    return (system, Require(not missing, what, cause, fix))


def choose(
    recipe: str,
    machine: Machine,
    options: InstallOptions,
    wheels: Sequence[Wheel],
    shipped: Sequence[Lock] = (),
) -> Choice:
    """Pick one of `wheels` (oldest first), and a Python for it.

    In order of weight: what the machine can run, what the user's pins have wheels for, a shipped
    lock, an installed Python, the newest release. Ties go to the earlier row of `shipped`.
    """
    if not wheels:
        raise Unsupported(
            f"{recipe} has no wheels for {machine.os} on {machine.arch}.",
            releases.SUPPORTED,
        )
    python = requested.requested_python(
        _lock_python(machine, options) if options.lock else options.python
    )
    requests = requested.by_python(
        options.tf, options.lock or options.requirements, machine, python
    )
    wheels = releases.with_newer(wheels, (v for x in requests.values() for v in x.versions))
    pairs = [
        (wheel, python)
        for wheel in wheels
        for python in wheel.pythons
        if python in requests and wheel.version in requests[python].versions
    ]
    if not pairs:
        raise _no_wheel(recipe, machine, [*requests.values()][-1], python, wheels)

    rows = {(lock.bounds[0].text.split("==")[-1], lock.python, lock.platform): -place
            for place, lock in enumerate(shipped) if lock.bounds}  # fmt: skip
    installed = machine.python_minors
    runs = {wheel: all(need.holds for need in wheel_requires(machine, wheel)) for wheel in wheels}
    age = {wheel: place for place, wheel in enumerate(wheels)}

    def preference(pair: tuple[Wheel, str]) -> tuple[object, ...]:
        wheel, python = pair
        row = rows.get((wheel.version, python, wheel.platform))
        fit = (runs[wheel], -requests[python].misfits(wheel.version))
        ready = (row is not None, python in installed)
        newest = version_tuple(minor(wheel.version))
        rest = (age[wheel], row or 0, version_tuple(python))
        # The user's range takes priority over the Pythons that are installed.
        if requests[python].source or options.python:
            return (*fit, newest, *ready, *rest)
        return (*fit, all(ready), ready[1], ready[0], *rest)

    wheel, python = max(pairs, key=preference)
    requires, notes = wheel_requires(machine, wheel), requests[python].notes
    if options.lock:
        _check_lock_suits(recipe, options.lock, wheel)
        return Choice(wheel, python, Install(options.lock.path), requires, notes)
    lock = lock_for(recipe, wheel, python)
    lock = next((row for row in shipped if row.row == lock.row), lock)
    if not options.requirements:
        return Choice(wheel, python, Install(lock), requires, notes)
    install, changes = beside(lock, wheel, options.requirements)
    notes += changes
    names = {line.name for line in options.requirements.items}
    if not requests[python].source and names.intersection(releases.DISTRIBUTIONS):
        notes += (f"The requirements name no release, so it is {wheel.version}. --tf chooses one.",)
    return Choice(wheel, python, install, requires, notes)


def install_steps(
    choice: Choice,
    options: InstallOptions,
    *,
    device: str = "cpu",
    requires: Sequence[Action] = (),
    audits: Sequence[Action] = (),
) -> tuple[Step, ...]:
    """Return the steps `env`, `install` and `smoke`. `audits` run between the last two."""
    prepare = (*requires, *choice.requires, Environment(choice.python))
    smoke = Smoke(options.model, device, options.data)
    return (
        Step("env", f"Make a Python {choice.python} environment", prepare),
        Step("install", f"Install TensorFlow {choice.wheel.version}", (choice.install, *audits)),
        Step("smoke", "Prove it by training a model", (smoke,)),
    )


def _no_wheel(
    recipe: str,
    machine: Machine,
    request: requested.ReleaseRequest,
    python: str,
    wheels: Sequence[Wheel],
) -> NoWheel:
    asked = " and ".join(filter(None, (request.source, python and f"Python {python}")))
    matching = [wheel for wheel in wheels if wheel.version in request.versions]
    pythons = sorted({python for wheel in matching for python in wheel.pythons}, key=version_tuple)
    others = [wheel.version for wheel in wheels if not python or python in wheel.pythons]
    same_minor = [version for version in others if minor(version) == minor(request.versions[-1])]
    fixes = []
    if pythons:
        fixes.append(f"--python from: {', '.join(pythons)}")
    if others:
        fixes.append(f"--tf from: {requested.listing(same_minor or others)}")
    fix = f"Choose {'; or '.join(fixes)}." if fixes else "Drop --tf and --python."
    return NoWheel(f"{recipe} has no wheel for {asked} on {machine.os} {machine.arch}.", fix)


def _lock_python(machine: Machine, options: InstallOptions) -> str:
    """Return the Python of `--lock`, after checking that the lock is for this kind of machine."""
    lock = options.lock
    assert lock is not None
    if options.requirements:
        raise BadInput("--lock installs exactly its file.", "Drop --requirements or --lock.")
    if not any(line.name in releases.DISTRIBUTIONS for line in lock.items):
        raise BadInput(f"{lock.path} pins no TensorFlow.", "Pass it as --requirements instead.")
    if lock.header is None:
        return options.python
    target = Target.of(lock.header.python, lock.header.platform)
    too_old = target.os == "macos" and not machine.macos_at_least(target.system)
    if (target.os, target.arch) != (machine.os, machine.arch) or too_old:
        raise Unsupported(
            f"{lock.path} is a lock for {lock.header.platform}, and this machine is"
            f" {machine.os} {machine.os_version} on {machine.arch}.",
            "Pass it as --requirements instead, which keeps its versions and finds their wheels.",
        )
    if requested.requested_python(options.python) not in ("", lock.header.python):
        raise BadInput(f"{lock.path} is for Python {lock.header.python}.", "Drop --python.")
    return lock.header.python


def _check_lock_suits(recipe: str, lock: Requirements, wheel: Wheel) -> None:
    names = {line.name for line in lock.items}
    if (wheel.plugin and releases.METAL not in names) or (
        wheel.has_cuda and not cuda.has_libraries(names)
    ):
        raise Unsupported(
            f"{lock.path} holds none of the GPU packages that {recipe} needs.",
            "Give it to install-cpu, or pass it as --requirements to add them.",
        )

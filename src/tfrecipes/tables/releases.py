"""The release table in `releases.toml`: which wheels exist, and what keeps each release working."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

import tomli

from tfrecipes.model import Requirement, minor, version_tuple
from tfrecipes.model.targets import Target
from tfrecipes.tables import companions

#: Every project that installs the `tensorflow` module. An environment may hold only one.
DISTRIBUTIONS = (
    "tensorflow",
    "tensorflow-cpu",
    "tensorflow-gpu",
    "tensorflow-macos",
    "tensorflow-intel",
    "tensorflow-cpu-aws",
    "tensorflow-aarch64",
)
METAL = "tensorflow-metal"
SUPPORTED = "Use Linux or macOS on x86_64 or arm64, or Windows on x86_64."
#: The releases whose `and-cuda` extra installs from the package index alone.
WITH_EXTRA = "2.15.0.post1.."
#: These belong to one release, and would overwrite or break another.
OF_ONE_RELEASE = (*DISTRIBUTIONS, METAL)
_VERSION = re.compile(r"[0-9]{1,4}(\.[0-9]{1,4}){1,2}((a|b|rc|\.post)[0-9]{1,4})?")


@dataclass(frozen=True)
class Defect:
    """A version of a package that runs, but trains wrongly."""

    package: str
    version: str
    #: The fault, as `doctor` names it.
    kind: str
    #: The check of the smoke test that it fails.
    check: str
    reason: str

    @property
    def pin(self) -> str:
        return f"{self.package}=={self.version}"

    @property
    def exclusion(self) -> Requirement:
        return Requirement.of(f"{self.package}!={self.version}", reason=self.reason)


@dataclass(frozen=True)
class Plugin:
    """The tensorflow-metal that loads into a release."""

    version: str
    pythons: tuple[str, ...]
    #: The oldest macOS that its library runs on.
    macos: str


@dataclass(frozen=True)
class Wheel:
    """One release as it is installed on one kind of machine."""

    package: str
    version: str
    os: str
    arch: str
    pythons: tuple[str, ...]
    #: The oldest glibc, macOS or Windows.
    system: str
    #: The tensorflow-metal that goes with it, if any.
    plugin: str = ""
    #: An extra of the package, such as `and-cuda`.
    extra: str = ""
    #: NVIDIA's packages that go with it, beyond those of the extra.
    libraries: tuple[Requirement, ...] = ()
    #: Tells the lock from the release's usual one, such as `-pre-turing`.
    variant: str = ""

    @property
    def has_cuda(self) -> bool:
        return bool(self.extra or self.libraries)

    @property
    def platform(self) -> str:
        """Return the platform in the form that `Lock.platform` uses."""
        return Target("", self.os, self.arch, self.system).platform


@cache
def _table() -> dict[str, Any]:
    return tomli.loads(Path(__file__).with_name("releases.toml").read_text(encoding="utf-8"))


@cache
def _order(version: str) -> tuple[int, ...]:
    post = re.search(r"\.post(\d{1,9})", version)
    return (*(*version_tuple(version), 0, 0, 0)[:3], int(post[1]) if post else 0)


@cache
def covers(span: str, version: str) -> bool:
    """Return whether a version is within a range that is written as in the table."""
    low, dots, high = span.partition("..")
    high = high if dots else low
    parts = 2 if high.count(".") == 1 else 4
    order = _order(version)
    return order >= _order(low) and (not high or order[:parts] <= _order(high)[:parts])


@cache
def _rows(section: str, version: str) -> list[dict[str, Any]]:
    """Return the rows that cover a release. One newer than the table has those of the last."""
    if is_newer(version):
        version = versions()[-1]
    return [row for row in _table()[section] if covers(row["releases"], version)]


@cache
def versions() -> tuple[str, ...]:
    """Return every release, oldest first."""
    return tuple(row["version"] for row in _table()["release"])


def minors() -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(minor, versions())))


def is_newer(version: str) -> bool:
    """Return whether this is a release or a minor version that came after the table's last."""
    return bool(_VERSION.fullmatch(version)) and _order(version) > _order(versions()[-1])


def nearest(version: str) -> tuple[str, ...]:
    """Return every release, the nearest to a version first.

    Its own minor version comes first, and its own major version before another. Of two releases
    that are equally near, the later wins. In another minor version, the last patch does.
    """
    major, wanted_minor, patch, post = _order(version)

    def distance(other: str) -> tuple[int, ...]:
        its_major, its_minor, its_patch, its_post = _order(other)
        if its_major != major:
            edge = its_minor if its_major > major else -its_minor
            return (abs(its_major - major), -its_major, edge, -its_patch, -its_post)
        if its_minor != wanted_minor:
            return (0, abs(its_minor - wanted_minor), -its_minor, -its_patch, -its_post)
        return (0, 0, abs(its_patch - patch), -its_patch, abs(its_post - post))

    return tuple(sorted(versions(), key=distance))


def _release(version: str) -> dict[str, Any]:
    """Return a release's row. A minor version has its first release's; a newer one, the last."""
    rows = _by_name()
    if is_newer(version):
        return rows[versions()[-1]]
    return rows.get(version, rows.get(minor(version), {}))


@cache
def _by_name() -> dict[str, dict[str, Any]]:
    return {
        name: row
        for row in reversed(_table()["release"])
        for name in (row["version"], minor(row["version"]))
    }


def pythons(version: str) -> tuple[str, ...]:
    """Return the Pythons of a release or a minor version, oldest first; none if it is unknown."""
    return tuple(_release(version).get("pythons", "").split())


def released(version: str) -> date:
    """Return the day of a release's first upload, or of a minor version's.

    A version that the table lacks gets the day of the nearest release.
    """
    day: date = (_by_name().get(version) or _by_name()[nearest(version)[0]])["date"]
    return day


def python_released(python: str) -> date:
    """Return the day on which one of `all_pythons()` came out."""
    day: date = _table()["python_released"][minor(python)]
    return day


def all_pythons() -> tuple[str, ...]:
    found = {python for row in _table()["release"] for python in row["pythons"].split()}
    return tuple(sorted(found, key=version_tuple))


def bounds(version: str) -> tuple[Requirement, ...]:
    """Return the limits outside which a release is broken. They apply to a self-built one too."""
    rows = _rows("limit", version)
    return tuple(
        Requirement.of(row["requirement"], reason=row["reason"], kind=row["kind"]) for row in rows
    )


def defects(version: str) -> tuple[Defect, ...]:
    """Return the defective packages that a resolver could put beside the release."""
    return tuple(
        Defect(row["package"], row["version"], row["kind"], row["check"], row["reason"])
        for row in _rows("defect", version)
    )


def lock_bounds(version: str) -> tuple[Requirement, ...]:
    """Return all that our own locks of a release obey."""
    exclusions = [defect.exclusion for defect in defects(version)]
    return (*bounds(version), *exclusions, *preferences(version))


def preferences(version: str, named: frozenset[str] = frozenset()) -> tuple[Requirement, ...]:
    """Return the bounds that a user's own may override. `named` lists the user's projects."""
    rows = (row for row in _rows("preference", version) if row.get("if_named", "") in {"", *named})
    timely = (
        Requirement.of(name + bound, reason=f"A later {name} is made for a later TensorFlow.")
        for name in companions.NAMES
        if name in named and (bound := companions.preferred(name, version))
    )
    return (*(Requirement.of(row["requirement"], reason=row["reason"]) for row in rows), *timely)


def supplied(version: str) -> dict[str, str]:
    """Return the projects that must not be installed beside the release, each with the reason."""
    return {row["package"]: row["reason"] for row in _rows("supplied", version)}


def from_source(version: str, python: str) -> tuple[str, ...]:
    """Return the release's dependencies that have no wheel."""
    rows = (r for r in _rows("from_source", version) if python in r.get("pythons", python).split())
    return tuple(sorted(package for row in rows for package in row["packages"]))


@cache
def cpu_features(version: str) -> frozenset[str]:
    """Return the instruction sets that the release's official x86_64 wheels need."""
    return frozenset(_rows("cpu", version)[0]["features"])


def _wheels(section: str, os: str, arch: str) -> tuple[Wheel, ...]:
    rows = _table()["wheels"].get(section, ())
    found = []
    for version in versions():
        row: dict[str, str] = next((r for r in rows if covers(r["releases"], version)), {})
        if "package" in row:
            supported = tuple(row.get("pythons", "").split()) or pythons(version)
            found.append(Wheel(row["package"], version, os, arch, supported, row["system"]))
    return tuple(found)


@cache
def cpu_wheels(os: str, arch: str) -> tuple[Wheel, ...]:
    """Return every release that has a wheel for this kind of machine, oldest first."""
    return _wheels(f"{os}-{arch}", os, arch)


@cache
def gpu_wheels(os: str = "linux") -> tuple[Wheel, ...]:
    """Return every release's build for NVIDIA's GPUs on x86_64, without its libraries."""
    return _wheels("cuda-x86_64" if os == "linux" else f"cuda-{os}-x86_64", os, "x86_64")


@cache
def cuda_wheels() -> tuple[Wheel, ...]:
    """Return the GPU builds that bring their own CUDA libraries."""
    later = (wheel for wheel in gpu_wheels() if covers(WITH_EXTRA, wheel.version))
    return tuple(replace(wheel, extra="and-cuda") for wheel in later)


def with_newer(wheels: Sequence[Wheel], wanted: Iterable[str]) -> tuple[Wheel, ...]:
    """Add those wanted releases that are newer than the table, if `wheels` reach its last one.

    Each is like the last, but it is always `tensorflow`: `tensorflow-cpu` comes later, or never.
    """
    if not wheels or wheels[-1].version != versions()[-1]:
        return tuple(wheels)
    newer = sorted(filter(is_newer, set(wanted)), key=_order)
    return (*wheels, *(replace(wheels[-1], package="tensorflow", version=v) for v in newer))


def metal_plugin(version: str, arch: str = "arm64") -> Plugin | None:
    """Return the plugin for a release, if there is one that loads."""
    row = _table()["metal"].get(minor(version), {})
    return Plugin(row["plugin"], tuple(row["pythons"].split()), row[arch]) if arch in row else None


@cache
def metal_wheels(arch: str) -> tuple[Wheel, ...]:
    """Return each release with its plugin, limited to the Pythons and macOS that both support."""
    alone = (
        cpu_wheels("macos", arch) if arch == "arm64" else _wheels(f"metal-{arch}", "macos", arch)
    )
    return tuple(
        replace(
            wheel,
            plugin=plugin.version,
            pythons=tuple(python for python in wheel.pythons if python in plugin.pythons),
            system=max(wheel.system, plugin.macos, key=version_tuple),
        )
        for wheel in alone
        if (plugin := metal_plugin(wheel.version, arch))
    )


@cache
def telling_projects() -> frozenset[str]:
    """Return the projects whose pins show which release and Python a file was written for."""
    return frozenset({*_table()["wheels_by_python"], *_table()["accepts"]})


def suits(project: str, pin: str, version: str, python: str) -> bool:
    """Return False if the table shows that this pin cannot work with the release and Python."""
    accepts = _table()["accepts"].get(project, {})
    spans = (
        _table()["wheels_by_python"].get(project, {}).get(python),
        next((accepts[releases] for releases in accepts if covers(releases, version)), None),
    )
    return all(covers(span, pin) for span in spans if span)


def _installed_release(pins: Mapping[str, str]) -> str:
    """Return the TensorFlow among an environment's versions, or an empty string."""
    return next((pins[name] for name in DISTRIBUTIONS if name in pins), "")


def installed_defects(pins: Mapping[str, str]) -> list[Defect]:
    """Return the defects among an environment's versions."""
    version = _installed_release(pins)
    if not version:
        return []
    return [defect for defect in defects(version) if pins.get(defect.package) == defect.version]


def guards(pins: Mapping[str, str]) -> tuple[Requirement, ...]:
    """Return the constraints that keep an environment working, given its versions by project."""
    version = _installed_release(pins)
    if not version:
        return ()
    why = "Another TensorFlow would overwrite this one's files."
    found = [
        Requirement.of(f"{name}=={pins.get(name, version)}", reason=why) for name in DISTRIBUTIONS
    ]
    if METAL in pins:
        found.append(Requirement.of(f"{METAL}=={pins[METAL]}", reason="No other plugin loads."))
    for defect in defects(version):
        if defect not in installed_defects(pins):
            found.append(defect.exclusion)
    return (*found, *bounds(version))

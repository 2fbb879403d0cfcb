"""The release table in `releases.toml`: which wheels exist, and what keeps each release working."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cache
from typing import Any

from tfrecipes.model import Requirement, minor, version_tuple
from tfrecipes.model.targets import Target
from tfrecipes.tables import companions, load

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
#: The Python for which most packages of the last years have wheels.
USUAL_PYTHON = "3.10"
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
def sort_key(version: str) -> tuple[int, ...]:
    """Return the major, minor, patch and post-release numbers. One that is missing is 0."""
    padded = (*version_tuple(version), 0, 0, 0)
    post = re.search(r"\.post(\d{1,9})", version)
    post_number = int(post[1]) if post else 0
    return (*padded[:3], post_number)


@cache
def covers(span: str, version: str) -> bool:
    """Return whether a version is within a range that is written as in the table."""
    low, dots, high = span.partition("..")
    if not dots:
        high = low
    key = sort_key(version)
    if key < sort_key(low):
        return False
    if not high:
        return True
    if high.count(".") == 1:  # A minor version stands for all of its patches.
        return key[:2] <= sort_key(high)[:2]
    return key <= sort_key(high)


@cache
def _rows(section: str, version: str) -> list[dict[str, Any]]:
    """Return the rows that cover a release. One newer than the table has those of the last."""
    if is_newer(version):
        version = versions()[-1]
    return [row for row in load("releases")[section] if covers(row["releases"], version)]


@cache
def versions() -> tuple[str, ...]:
    """Return every release, oldest first."""
    return tuple(row["version"] for row in load("releases")["release"])


def minors() -> tuple[str, ...]:
    """Return every minor version, oldest first."""
    return tuple(sorted({minor(version) for version in versions()}, key=version_tuple))


def is_newer(version: str) -> bool:
    """Return whether this is a release or a minor version that came after the table's last."""
    return bool(_VERSION.fullmatch(version)) and sort_key(version) > sort_key(versions()[-1])


def nearest(version: str) -> tuple[str, ...]:
    """Return every release, the nearest to a version first.

    Its own minor version comes first, and its own major version before another. Of two releases
    that are equally near, the later wins. In another minor version, the last patch does.
    """
    major, wanted_minor, patch, post = sort_key(version)

    def distance(other: str) -> tuple[int, ...]:
        its_major, its_minor, its_patch, its_post = sort_key(other)
        if its_major != major:
            # The nearest is the first minor of a later major version, or the last of an earlier.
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
    """Return each release's row by its version, and each minor version's first row by that."""
    rows: dict[str, dict[str, Any]] = {}
    for row in load("releases")["release"]:
        rows[row["version"]] = row
        rows.setdefault(minor(row["version"]), row)
    return rows


def pythons(version: str) -> tuple[str, ...]:
    """Return the Pythons of a release or a minor version, oldest first; none if it is unknown."""
    return tuple(_release(version).get("pythons", "").split())


def released(version: str) -> date:
    """Return the day of a release's first upload, or of a minor version's.

    A version that the table lacks gets the day of the nearest release.
    """
    if version not in _by_name():
        version = nearest(version)[0]
    day: date = _by_name()[version]["date"]
    return day


def python_released(python: str) -> date:
    """Return the day on which one of `all_pythons()` came out."""
    day: date = load("releases")["python_released"][minor(python)]
    return day


def all_pythons() -> tuple[str, ...]:
    """Return every Python that some release runs on, oldest first."""
    found: set[str] = set()
    for row in load("releases")["release"]:
        found.update(row["pythons"].split())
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
    found = []
    for row in _rows("preference", version):
        if "if_named" not in row or row["if_named"] in named:
            found.append(Requirement.of(row["requirement"], reason=row["reason"]))
    for name in companions.NAMES:
        if name not in named:
            continue
        if bound := companions.preferred(name, version):
            reason = f"A later {name} is made for a later TensorFlow."
            found.append(Requirement.of(name + bound, reason=reason))
    return tuple(found)


def supplied(version: str) -> dict[str, str]:
    """Return the projects that must not be installed beside the release, each with the reason."""
    return {row["package"]: row["reason"] for row in _rows("supplied", version)}


def from_source(version: str, python: str) -> tuple[str, ...]:
    """Return the release's dependencies that have no wheel."""
    packages = []
    for row in _rows("from_source", version):
        if "pythons" not in row or python in row["pythons"].split():
            packages += row["packages"]
    return tuple(sorted(packages))


@cache
def cpu_features(version: str) -> frozenset[str]:
    """Return the instruction sets that the release's official x86_64 wheels need."""
    return frozenset(_rows("cpu", version)[0]["features"])


def _wheels(section: str, os: str, arch: str) -> tuple[Wheel, ...]:
    rows = load("releases")["wheels"].get(section, ())
    found = []
    for version in versions():
        row = _first_covering(rows, version)
        if "package" not in row:  # The release has no wheel of this kind.
            continue
        supported = tuple(row.get("pythons", "").split()) or pythons(version)
        found.append(Wheel(row["package"], version, os, arch, supported, row["system"]))
    return tuple(found)


def _first_covering(rows: Iterable[dict[str, str]], version: str) -> dict[str, str]:
    for row in rows:
        if covers(row["releases"], version):
            return row
    return {}


@cache
def cpu_wheels(os: str, arch: str) -> tuple[Wheel, ...]:
    """Return every release that has a wheel for this kind of machine, oldest first."""
    return _wheels(f"{os}-{arch}", os, arch)


@cache
def gpu_wheels(os: str = "linux") -> tuple[Wheel, ...]:
    """Return every release's build for NVIDIA's GPUs on x86_64, without its libraries."""
    section = "cuda-x86_64" if os == "linux" else f"cuda-{os}-x86_64"
    return _wheels(section, os, "x86_64")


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
    newer = {version for version in wanted if is_newer(version)}
    found = list(wheels)
    for version in sorted(newer, key=sort_key):
        found.append(replace(wheels[-1], package="tensorflow", version=version))
    return tuple(found)


def metal_plugin(version: str, arch: str = "arm64") -> Plugin | None:
    """Return the plugin for a release, if there is one that loads."""
    row = load("releases")["metal"].get(minor(version), {})
    if arch not in row:
        return None
    return Plugin(row["plugin"], tuple(row["pythons"].split()), macos=row[arch])


@cache
def metal_wheels(arch: str) -> tuple[Wheel, ...]:
    """Return each release with its plugin, limited to the Pythons and macOS that both support."""
    if arch == "arm64":
        wheels = cpu_wheels("macos", arch)
    else:
        wheels = _wheels(f"metal-{arch}", "macos", arch)
    found = []
    for wheel in wheels:
        plugin = metal_plugin(wheel.version, arch)
        if plugin is None:
            continue
        shared = tuple(python for python in wheel.pythons if python in plugin.pythons)
        macos = max(wheel.system, plugin.macos, key=version_tuple)
        found.append(replace(wheel, plugin=plugin.version, pythons=shared, system=macos))
    return tuple(found)


@cache
def telling_projects() -> frozenset[str]:
    """Return the projects whose pins show which release and Python a file was written for."""
    return frozenset({*load("releases")["wheels_by_python"], *load("releases")["accepts"]})


def suits(project: str, pin: str, version: str, python: str) -> bool:
    """Return False if the table shows that this pin cannot work with the release and Python."""
    table = load("releases")
    with_wheels = table["wheels_by_python"].get(project, {}).get(python)
    if with_wheels and not covers(with_wheels, pin):
        return False
    for span, accepted in table["accepts"].get(project, {}).items():
        if covers(span, version):  # The first range that covers the release counts.
            return covers(accepted, pin)
    return True


def _installed_release(pins: Mapping[str, str]) -> str:
    """Return the TensorFlow among an environment's versions, or an empty string."""
    for name in DISTRIBUTIONS:
        if name in pins:
            return pins[name]
    return ""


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
        # To exclude a version that is installed already would force a change of it.
        if defect not in installed_defects(pins):
            found.append(defect.exclusion)
    return (*found, *bounds(version))

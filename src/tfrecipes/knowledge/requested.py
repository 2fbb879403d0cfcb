"""What a user's flags and files ask for: which releases, and which Pythons."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tfrecipes.knowledge.user_requirements import for_target
from tfrecipes.model import BadInput, Machine, Requirement, Requirements, minor, version_tuple
from tfrecipes.model.targets import Target
from tfrecipes.tables import releases


@dataclass(frozen=True)
class ReleaseRequest:
    """Releases that the user would accept."""

    versions: tuple[str, ...]
    #: The flag or line that asks for them, for messages; empty if nothing does.
    source: str = ""
    #: The `X.Y` that the request holds for; empty if it holds for any.
    python: str = ""
    #: The user's exact pins, as project and version.
    pins: tuple[tuple[str, str], ...] = ()
    #: The user's file asks for another Python, which counts as one pin that does not suit.
    other_python: bool = False
    #: Notes on a release that stands in for the one asked for, or that is untested.
    notes: tuple[str, ...] = ()

    def unsuitable_pins(self, version: str) -> int:
        """Count the pins that are known not to suit this release on the request's Python."""
        count = 1 if self.other_python else 0
        for project, pin in self.pins:
            if not releases.suits(project, pin, version, self.python):
                count += 1
        return count

    def describe(self, python: str) -> str:
        """Return what was asked for, for a message: `--tf 2.4 and Python 3.9`."""
        parts = []
        if self.source:
            parts.append(self.source)
        if python:
            parts.append(f"Python {python}")
        return " and ".join(parts)


def listing(versions: Sequence[str]) -> str:
    """Summarise releases: list them all if they share a minor version, or else list the minors."""
    minors = {minor(version) for version in versions}
    shown = minors if len(minors) > 1 else set(versions)
    return ", ".join(sorted(shown, key=releases.sort_key))


def requested_python(python: str) -> str:
    """Return the `X.Y` that `--python` names, or an empty string without the flag."""
    wanted = minor(re.sub(r"^(python|py)\s*", "", python.strip().lower()))
    if python and wanted not in releases.all_pythons():
        raise BadInput(
            f"No TensorFlow that we install runs on Python {python!r}.",
            f"Choose --python from: {', '.join(releases.all_pythons())}.",
        )
    return wanted


def by_python(
    tf: str, requirements: Requirements | None, machine: Machine, only: str = ""
) -> dict[str, ReleaseRequest]:
    """Return the request for each Python that has one, oldest first. Raise if none has.

    The markers in a requirements file can make the requests differ.
    """
    pythons = (only,) if only else releases.all_pythons()
    requests = {}
    errors = []
    for python in pythons:
        applicable = Requirements("", ())
        if requirements:
            applicable, _ = for_target(requirements, Target(python, machine.os, machine.arch, ""))
        try:
            request = requested_releases(tf, applicable)
        except BadInput as error:
            errors.append(error)
            continue
        requests[python] = replace(
            request,
            python=python,
            pins=_telling_pins(applicable),
            other_python=not applicable.allows(python),
        )
    if not requests:
        raise errors[-1]
    return requests


def _telling_pins(requirements: Requirements) -> tuple[tuple[str, str], ...]:
    """Return the exact pins that show which release and Python a file was written for."""
    pins = []
    for line in (*requirements.items, *requirements.constraints):
        exact = re.fullmatch(r"==(\d[\d.]*)(\.\*)?", line.specifier)
        if exact and line.name in releases.telling_projects():
            pins.append((line.name, exact[1]))
    return tuple(pins)


def requested_releases(tf: str, requirements: Requirements | None) -> ReleaseRequest:
    """Return the releases that both `--tf` and a requirements file's TensorFlow lines allow.

    A release that is newer than the table counts only if they name it and allow no other.
    """
    lines = []
    if requirements:
        every_line = (*requirements.items, *requirements.constraints)
        lines = [line for line in every_line if _names_a_release(line)]
    possible = (*releases.versions(), *_newer_than_table(tf, lines))

    requests = []
    if tf:
        requests.append(_from_flag(tf, possible))
    for line in lines:
        requests.append(_from_line(line, possible))

    allowed = list(possible)
    notes: list[str] = []
    for request in requests:
        allowed = [version for version in allowed if version in request.versions]
        notes += request.notes
    source = " and ".join(request.source for request in requests)
    if not allowed:
        raise BadInput(f"No release satisfies {source}.", "Drop or change one of them.")

    tested = tuple(version for version in allowed if not releases.is_newer(version))
    if tested:
        return ReleaseRequest(tested, source, notes=tuple(notes))
    untested = allowed[0]
    notes.append(
        f"TensorFlow {untested} is newer than any release that we know, and so untested. It is"
        f" planned like {releases.versions()[-1]}, and the smoke test decides whether it works."
    )
    return ReleaseRequest((untested,), source, notes=tuple(notes))


def _as_version(text: str) -> str:
    """Return the version that someone typed, in its normal form: `v2.0.0-beta1` is `2.0.0b1`."""
    wanted = text.strip().lower().lstrip("v=").removesuffix(".*").removesuffix(".x")
    if re.fullmatch(r"[\d.]*", wanted) or not _is_version(wanted):
        return wanted
    from packaging.version import Version  # Slow to import.

    return str(Version(wanted))


def _newer_than_table(tf: str, lines: Sequence[Requirement]) -> list[str]:
    """Return the named releases that came after the table's last, within its major version."""
    named = [tf]
    for line in lines:
        named += re.split("[,<>=~!]+", line.specifier)

    major = version_tuple(releases.versions()[-1])[0]
    newer = set()
    for text in named:
        version = _as_version(text)
        if not releases.is_newer(version) or version_tuple(version)[0] != major:
            continue
        if re.fullmatch(r"\d+\.\d+", version):
            version += ".0"
        newer.add(version)
    return sorted(newer, key=lambda version: (version_tuple(version), version))


def _names_a_release(line: Requirement) -> bool:
    if line.name not in releases.DISTRIBUTIONS:
        return False
    if line.is_direct:
        raise BadInput(
            f"{line.origin} takes TensorFlow from a file or URL, which names no release.",
            "Write its version, such as tensorflow==2.4.1; or drop the line and pass --tf.",
        )
    return bool(line.specifier)


def _from_flag(tf: str, possible: Sequence[str]) -> ReleaseRequest:
    wanted = _as_version(tf)
    source = f"--tf {tf}"
    if wanted in ("latest", "newest"):
        return ReleaseRequest((releases.versions()[-1],), source)
    if wanted in possible:
        return ReleaseRequest((wanted,), source)
    series = tuple(version for version in possible if version.startswith(f"{wanted}."))
    if series:
        return ReleaseRequest(series, source)
    if stand_in := _stand_in(wanted):
        note = f"We cannot install TensorFlow {wanted}, so you get the nearest release, {stand_in}."
        return ReleaseRequest((stand_in,), source, notes=(note,))
    raise BadInput(f"{tf!r} is not a TensorFlow release that we know.", _choices(wanted))


def _stand_in(wanted: str) -> str:
    """Return the release nearest to one that is too old, a preview, or a withdrawn patch.

    The result is empty for anything else, which is more likely a typing mistake.
    """
    known = releases.versions()
    number = version_tuple(wanted)
    if len(number) < 2 or not _is_version(wanted):
        return ""
    patches = [other for other in map(version_tuple, known) if other[:2] == number[:2]]
    is_too_old = number < version_tuple(known[0])
    is_in_a_gap = bool(patches) and number[:3] <= max(patches)
    if is_too_old or is_in_a_gap:
        return releases.nearest(wanted)[0]
    return ""


def _from_line(line: Requirement, possible: Sequence[str]) -> ReleaseRequest:
    from packaging.specifiers import SpecifierSet  # Slow to import.

    allowed = SpecifierSet(line.specifier)
    found = tuple(version for version in possible if allowed.contains(version, prereleases=True))
    if found:
        return ReleaseRequest(found, f"{line.text} ({line.origin})")
    limits = sorted((_as_version(part.version) for part in allowed), key=version_tuple)
    highest = limits[-1]
    fix = _choices(highest)
    if stand_in := _stand_in(highest):
        fix = (
            f"Change it to the nearest, {line.name}=={stand_in}. Or run"
            " `tfrecipes setup --project DIR`, which chooses a release that suits the code."
        )
    raise BadInput(f"{line.text} ({line.origin}) matches no TensorFlow release that we know.", fix)


def _choices(wanted: str) -> str:
    patches = [version for version in releases.versions() if minor(version) == minor(wanted)]
    return f"Choose from: {listing(patches or releases.versions())}."


def _is_version(text: str) -> bool:
    """Return whether the text is a valid version. The operator `===` accepts any text."""
    from packaging.version import VERSION_PATTERN  # Slow to import.

    return bool(re.fullmatch(VERSION_PATTERN, text, re.VERBOSE | re.IGNORECASE))

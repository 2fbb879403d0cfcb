"""What a user's flags and files ask for: which releases, and which Pythons."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tfrecipes.knowledge.user_requirements import port
from tfrecipes.model import BadInput, Machine, Requirement, Requirements, minor, version_tuple
from tfrecipes.model.targets import Target
from tfrecipes.tables import releases


@dataclass(frozen=True)
class ReleaseRequest:
    """Releases that the user would accept."""

    versions: tuple[str, ...]
    #: The flag or line that asks for them, for messages; empty if nothing does.
    source: str = ""
    python: str = ""
    #: The user's exact pins, as project and version.
    pins: tuple[tuple[str, str], ...] = ()
    #: The user's file asks for another Python, which counts as one pin that does not suit.
    other_python: bool = False
    #: They tell the user of a release that stands in for the one asked for, or that is untested.
    notes: tuple[str, ...] = ()

    def misfits(self, version: str) -> int:
        """Count the pins that are known not to suit this release on the request's Python."""
        wrong = sum(not releases.suits(name, pin, version, self.python) for name, pin in self.pins)
        return wrong + 1 if self.other_python else wrong


def listing(versions: Sequence[str]) -> str:
    """Summarise releases: list them all if they share a minor version, or else list the minors."""
    minors = list(dict.fromkeys(map(minor, versions)))
    return ", ".join(minors if len(minors) > 1 else dict.fromkeys(versions))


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
    """Return the request for each Python, and for at least one.

    The markers in a requirements file can make the requests differ.
    """
    found, errors = {}, []
    for python in [only] if only else releases.all_pythons():
        target = Target(python, machine.os, machine.arch, "")
        theirs = port(requirements, target)[0] if requirements else Requirements("", ())
        exact = (
            (line.name, re.fullmatch(r"==(\d[\d.]*)(\.\*)?", line.specifier))
            for line in (*theirs.items, *theirs.constraints)
            if line.name in releases.telling_projects()
        )
        pins = tuple((name, pin[1]) for name, pin in exact if pin)
        other = not theirs.allows(python)
        try:
            request = requested_releases(tf, theirs)
            found[python] = replace(request, python=python, pins=pins, other_python=other)
        except BadInput as error:
            errors.append(error)
    if not found:
        raise errors[-1]
    return found


def requested_releases(tf: str, requirements: Requirements | None) -> ReleaseRequest:
    """Return the releases that both `--tf` and a requirements file's TensorFlow lines allow.

    A release that is newer than the table counts only if they name it and allow no other.
    """
    lines = (*requirements.items, *requirements.constraints) if requirements else ()
    naming = [line for line in lines if _names_a_release(line)]
    named = [_as_version(tf)]
    named += [_as_version(part) for x in naming for part in re.split("[,<>=~!]+", x.specifier)]
    possible = (*releases.versions(), *_newer(named))
    requests = [_from_flag(tf, possible)] if tf else []
    requests += [_from_line(line, possible) for line in naming]
    source = " and ".join(request.source for request in requests)
    common = tuple(v for v in possible if all(v in request.versions for request in requests))
    if not common:
        raise BadInput(f"No release satisfies {source}.", "Drop or change one of them.")
    notes = tuple(note for request in requests for note in request.notes)
    if tested := tuple(v for v in common if not releases.is_newer(v)):
        return ReleaseRequest(tested, source, notes=notes)
    untested = (
        f"TensorFlow {common[0]} is newer than any release that we know, and so untested. It is"
        f" planned like {releases.versions()[-1]}, and the smoke test decides whether it works."
    )
    return ReleaseRequest(common[:1], source, notes=(*notes, untested))


def _as_version(text: str) -> str:
    """Return the version that someone typed, in its normal form: `v2.0.0-beta1` is `2.0.0b1`."""
    wanted = text.strip().lower().lstrip("v=").removesuffix(".*").removesuffix(".x")
    if re.fullmatch(r"[\d.]*", wanted) or not _is_version(wanted):
        return wanted
    from packaging.version import Version

    return str(Version(wanted))


def _newer(named: Sequence[str]) -> list[str]:
    """Return the named releases that came after the table's last, within its major version."""
    major = version_tuple(releases.versions()[-1])[0]
    found = {v for v in named if releases.is_newer(v) and version_tuple(v)[0] == major}
    full = {f"{v}.0" if re.fullmatch(r"\d+\.\d+", v) else v for v in found}
    return sorted(full, key=lambda version: (version_tuple(version), version))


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
    found = [v for v in possible if v == wanted]
    found = found or [v for v in possible if v.startswith(f"{wanted}.")]
    if wanted in ("latest", "newest"):
        found = [releases.versions()[-1]]
    if found:
        return ReleaseRequest(tuple(found), f"--tf {tf}")
    if stand_in := _stand_in(wanted):
        note = f"We cannot install TensorFlow {wanted}, so you get the nearest release, {stand_in}."
        return ReleaseRequest((stand_in,), f"--tf {tf}", notes=(note,))
    raise BadInput(f"{tf!r} is not a TensorFlow release that we know.", _choices(wanted))


def _stand_in(wanted: str) -> str:
    """Return the release nearest to one that is too old, a preview, or a withdrawn patch.

    The result is empty for anything else, which is more likely a typing mistake.
    """
    known = releases.versions()
    number = version_tuple(wanted)
    if len(number) < 2 or not _is_version(wanted):
        return ""
    patches = [version_tuple(v) for v in known if version_tuple(v)[:2] == number[:2]]
    is_older = number < version_tuple(known[0])
    if is_older or (patches and number[:3] <= max(patches)):
        return releases.nearest(wanted)[0]
    return ""


def _from_line(line: Requirement, possible: Sequence[str]) -> ReleaseRequest:
    from packaging.specifiers import SpecifierSet

    allowed = SpecifierSet(line.specifier)
    found = tuple(v for v in possible if allowed.contains(v, prereleases=True))
    if found:
        return ReleaseRequest(found, f"{line.text} ({line.origin})")
    limits = sorted((_as_version(part.version) for part in allowed), key=version_tuple)
    fix = _choices(limits[-1])
    if stand_in := _stand_in(limits[-1]):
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
    from packaging.version import VERSION_PATTERN

    return bool(re.fullmatch(VERSION_PATTERN, text, re.VERBOSE | re.IGNORECASE))

"""Fits a user's requirements to this machine, and to the bounds of a release."""

from __future__ import annotations

import re
from dataclasses import replace

from tfrecipes.model import Install, Lock, Requirement, Requirements
from tfrecipes.model.targets import Target
from tfrecipes.tables import releases
from tfrecipes.tables.releases import Defect, Wheel

_WINDOWS = (
    "pywin32|pypiwin32|pywinpty|wincertstore|win-inet-pton|win32-setctime|windows-curses|comtypes"
    "|pyreadline3?|twisted-iocpsupport|wmi|pywinauto|tensorflow-directml-plugin"
)
_MACOS = "tensorflow-metal|tensorflow-deps|pyobjc(-.+)?|appscript|applaunchservices|appnope"
_CONDA = (
    "conda(-(build|env|verify|token|repo-cli|content-trust|libmamba-solver))?|libmambapy|mamba"
    "|anaconda-(client|navigator|project)|navigator-updater|clyent|menuinst|ruamel-yaml-conda"
    "|mkl-(fft|random|service)"
)
#: Names that only some builds give to a project.
_RENAMED = {"tensorflow-gpu-estimator": "tensorflow-estimator"}
#: Empty projects that only depend on the real one, whatever their version, and no longer build.
_ALIASES = {"sklearn": "scikit-learn"}


def foreign(name: str, target: Target) -> str:
    """Return why a project does not apply on the target, or an empty string if it does."""
    if target.os != "windows" and re.fullmatch(_WINDOWS, name):
        return "only for Windows"
    if target.os != "macos" and re.fullmatch(_MACOS, name):
        return "only for macOS"
    if target.os != "linux" and re.fullmatch(r"nvidia-.+-cu\d+|triton", name):
        return "only for Linux"
    if re.fullmatch(_CONDA, name):
        return "part of conda"
    return "an artefact of Debian's pip" if name == "pkg-resources" else ""


def _applies(line: Requirement, target: Target) -> bool:
    marker = line.text.partition(" ; " if "://" in line.text else ";")[2]
    if not marker:
        return True
    from packaging.markers import Marker

    try:
        full = {"python_full_version": f"{target.python}.99", "extra": ""}
        return Marker(marker).evaluate({**target.markers, **full})
    except ValueError:  # The resolver will report what is wrong with the line.
        return True


def reading_notes(lines: tuple[Requirement, ...]) -> list[str]:
    """Return each note from parsing the file, once, with the lines that it is about."""
    return [
        f"{note}: {', '.join(line.text for line in lines if line.note == note)}."
        for note in dict.fromkeys(line.note for line in lines if line.note)
    ]


def port(requirements: Requirements, target: Target) -> tuple[Requirements, tuple[str, ...]]:
    """Return the lines that apply on the target, and notes on those that were left out."""
    left_out: dict[str, list[str]] = {}
    changes: list[str] = []
    if requirements.left_out:
        for reason, text in requirements.left_out:
            left_out.setdefault(reason, []).append(text)

    def carry(lines: tuple[Requirement, ...]) -> tuple[Requirement, ...]:
        kept = []
        for line in (line for line in lines if _applies(line, target)):
            why, name = foreign(line.name, target), _RENAMED.get(line.name, line.name)
            if line.is_direct and not (why and ".whl" in line.text):
                kept.append(line)  # This is the user's own project, whatever its name.
            elif why:
                left_out.setdefault(why, []).append(line.name)
            elif name in _ALIASES:
                kept.append(replace(line, name=_ALIASES[name], text=_ALIASES[name]))
                changes.append(f"Read {name} ({line.origin}) as {_ALIASES[name]}.")
            else:
                kept.append(replace(line, name=name, text=line.text.replace(line.name, name, 1)))
        return tuple(kept)

    items, constraints = carry(requirements.items), carry(requirements.constraints)
    changes += reading_notes(items)
    notes = tuple(f"Left out, as {why}: {', '.join(names)}." for why, names in left_out.items())
    return replace(requirements, items=items, constraints=constraints), (*notes, *changes)


def beside(lock: Lock, wheel: Wheel, asked: Requirements) -> tuple[Install, tuple[str, ...]]:
    """Return the install of the lock plus the user's requirements, and notes on altered lines."""
    theirs, ported = port(asked, Target.of(lock.python, wheel.platform))
    twice = releases.supplied(wheel.version)
    notes = [
        f"{line.text} ({line.origin}) is installed as this machine's build of {wheel.version}."
        for line in theirs.items
        if line.name in releases.DISTRIBUTIONS and line.name not in ("tensorflow", wheel.package)
    ]
    doubles = [x for x in theirs.items if x.name in twice and not x.is_direct]
    notes += [f"Left out {x.text}: {twice[x.name]}" for x in doubles]
    theirs = replace(theirs, items=tuple(x for x in theirs.items if x not in doubles))

    bounds = [bound for bound in lock.bounds if bound not in releases.preferences(wheel.version)]
    lines, named = (*theirs.items, *theirs.constraints), {x.name for x in theirs.items}
    if any(x.clashes_with(Requirement.of("numpy>=2")) for x in lines):
        named.add("numpy<2")
    for bound in releases.preferences(wheel.version, frozenset(named)):
        line = next((x for x in lines if x.clashes_with(bound)), None)
        if line is None:
            bounds.append(bound)
        else:
            kept = f"Kept {line.text} ({line.origin}), though {bound.text} suits better."
            notes.append(f"{kept} {bound.reason}")
    for defect in releases.defects(wheel.version):
        line = next((x for x in lines if _insists_on(x, defect)), None)
        if line and defect.exclusion in bounds:
            bounds.remove(defect.exclusion)
            notes.append(f"Kept {line.text} ({line.origin}), but beware: {defect.reason}")
    return Install(replace(lock, bounds=tuple(bounds)), theirs), (*notes, *ported)


def _insists_on(line: Requirement, defect: Defect) -> bool:
    """Return whether the line allows the defective version and none before it.

    A later one may not exist yet, so `>=` that version insists on it as `==` does.
    """
    allows_it = not line.clashes_with(Requirement.of(defect.pin))
    return allows_it and line.clashes_with(Requirement.of(f"{defect.package}<{defect.version}"))

"""Fits a user's requirements to this machine, and to the bounds of a release."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from tfrecipes.model import Install, Lock, Requirement, Requirements
from tfrecipes.model.targets import Target
from tfrecipes.tables import releases
from tfrecipes.tables.releases import Defect, Wheel

#: Patterns for the projects that belong to one system, or to conda itself.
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


def why_foreign(name: str, target: Target) -> str:
    """Return why a project does not apply on the target, or an empty string if it does."""
    if target.os != "windows" and re.fullmatch(_WINDOWS, name):
        return "only for Windows"
    if target.os != "macos" and re.fullmatch(_MACOS, name):
        return "only for macOS"
    if target.os != "linux" and re.fullmatch(r"nvidia-.+-cu\d+|triton", name):
        return "only for Linux"
    if re.fullmatch(_CONDA, name):
        return "part of conda"
    if name == "pkg-resources":
        return "an artefact of Debian's pip"
    return ""


def _applies(line: Requirement, target: Target) -> bool:
    """Return whether the line's environment marker, if it has one, holds on the target."""
    separator = " ; " if "://" in line.text else ";"  # A URL may hold a semicolon itself.
    marker = line.text.partition(separator)[2]
    if not marker:
        return True
    from packaging.markers import Marker  # Slow to import.

    values = {**target.markers, "python_full_version": f"{target.python}.99", "extra": ""}
    try:
        return Marker(marker).evaluate(values)
    except ValueError:  # The resolver will report what is wrong with the line.
        return True


def reading_notes(lines: tuple[Requirement, ...]) -> list[str]:
    """Return each note from parsing the file, once, with the lines that it is about."""
    by_note: dict[str, list[str]] = {}
    for line in lines:
        if line.note:
            by_note.setdefault(line.note, []).append(line.text)
    return [f"{note}: {', '.join(texts)}." for note, texts in by_note.items()]


def for_target(requirements: Requirements, target: Target) -> tuple[Requirements, tuple[str, ...]]:
    """Return the lines that apply on the target, and notes on those left out or changed."""
    left_out: dict[str, list[str]] = {}
    for reason, text in requirements.left_out:
        left_out.setdefault(reason, []).append(text)
    alias_notes = []

    def port_lines(lines: tuple[Requirement, ...]) -> tuple[Requirement, ...]:
        kept = []
        for line in lines:
            if not _applies(line, target):
                continue
            reason = why_foreign(line.name, target)
            is_foreign_wheel = bool(reason) and ".whl" in line.text
            name = _RENAMED.get(line.name, line.name)
            if line.is_direct and not is_foreign_wheel:
                kept.append(line)  # This is the user's own project, whatever its name.
            elif reason:
                left_out.setdefault(reason, []).append(line.name)
            elif name in _ALIASES:
                real_name = _ALIASES[name]
                kept.append(replace(line, name=real_name, text=real_name))
                alias_notes.append(f"Read {name} ({line.origin}) as {real_name}.")
            else:
                kept.append(replace(line, name=name, text=line.text.replace(line.name, name, 1)))
        return tuple(kept)

    items = port_lines(requirements.items)
    constraints = port_lines(requirements.constraints)
    notes = [f"Left out, as {why}: {', '.join(names)}." for why, names in left_out.items()]
    notes += alias_notes
    notes += reading_notes(items)
    return replace(requirements, items=items, constraints=constraints), tuple(notes)


def install_with_requirements(
    lock: Lock, wheel: Wheel, asked: Requirements
) -> tuple[Install, tuple[str, ...]]:
    """Return the install of the lock plus the user's requirements, and notes on altered lines."""
    ported, porting_notes = for_target(asked, Target.of(lock.python, wheel.platform))
    notes = []
    for line in ported.items:
        if line.name in releases.DISTRIBUTIONS and line.name not in ("tensorflow", wheel.package):
            notes.append(
                f"{line.text} ({line.origin}) is installed as this machine's build of "
                f"{wheel.version}."
            )

    supplied = releases.supplied(wheel.version)
    items = []
    for line in ported.items:
        if line.name in supplied and not line.is_direct:
            notes.append(f"Left out {line.text}: {supplied[line.name]}")
        else:
            items.append(line)
    extra = replace(ported, items=tuple(items))

    bounds, bound_notes = _fit_bounds(lock.bounds, wheel.version, extra)
    install = Install(replace(lock, bounds=bounds), extra)
    return install, (*notes, *bound_notes, *porting_notes)


def _fit_bounds(
    lock_bounds: Sequence[Requirement], version: str, requirements: Requirements
) -> tuple[tuple[Requirement, ...], list[str]]:
    """Return a lock's bounds as they suit the user's lines, and a note for each that is dropped.

    The user's lines override our preferences and our exclusions of defects, but never a limit.
    """
    lines = (*requirements.items, *requirements.constraints)
    named = {line.name for line in requirements.items}
    if _first_clash(lines, Requirement.of("numpy>=2")):
        named.add("numpy<2")  # The table's name for any line that rules numpy 2 out.

    usual_preferences = releases.preferences(version)
    bounds = [bound for bound in lock_bounds if bound not in usual_preferences]
    notes = []
    for preference in releases.preferences(version, frozenset(named)):
        clash = _first_clash(lines, preference)
        if clash is None:
            bounds.append(preference)
        else:
            kept = f"Kept {clash.text} ({clash.origin}), though {preference.text} suits better."
            notes.append(f"{kept} {preference.reason}")

    for defect in releases.defects(version):
        for line in lines:
            if defect.exclusion in bounds and _insists_on(line, defect):
                bounds.remove(defect.exclusion)
                notes.append(f"Kept {line.text} ({line.origin}), but beware: {defect.reason}")
                break
    return tuple(bounds), notes


def _first_clash(lines: Sequence[Requirement], bound: Requirement) -> Requirement | None:
    for line in lines:
        if line.clashes_with(bound):
            return line
    return None


def _insists_on(line: Requirement, defect: Defect) -> bool:
    """Return whether the line allows the defective version and none before it.

    A later one may not exist yet, so `>=` that version insists on it as `==` does.
    """
    allows_it = not line.clashes_with(Requirement.of(defect.pin))
    return allows_it and line.clashes_with(Requirement.of(f"{defect.package}<{defect.version}"))

"""Combines a user's requirements with a release's: what is left out, and which bounds yield."""

from __future__ import annotations

from dataclasses import replace

from tfrecipes.knowledge import releases
from tfrecipes.knowledge.portability import port
from tfrecipes.knowledge.releases import Defect, Wheel
from tfrecipes.knowledge.requested import clashes
from tfrecipes.knowledge.targets import Target
from tfrecipes.model import Bound, Install, Lock, Requirement, Requirements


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
    if any(clashes(x, Bound("numpy>=2", "")) for x in lines):
        named.add("numpy<2")
    for bound in releases.preferences(wheel.version, frozenset(named)):
        line = next((x for x in lines if clashes(x, bound)), None)
        if line is None:
            bounds.append(bound)
        else:
            kept = f"Kept {line.text} ({line.origin}), though {bound.requirement} suits better."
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
    allows_it = not clashes(line, Bound(defect.pin, ""))
    return allows_it and clashes(line, Bound(f"{defect.package}<{defect.version}", ""))

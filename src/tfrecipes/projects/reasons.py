"""Why a candidate was chosen, in sentences for the user."""

from __future__ import annotations

from collections.abc import Sequence

from tfrecipes.model import Requirement, minor, version_tuple
from tfrecipes.projects.availability import allows
from tfrecipes.projects.changes import Change, shown
from tfrecipes.projects.choice import (
    Candidate,
    allows_python,
    day_of,
    declared_python,
    tensorflow_hints,
)
from tfrecipes.projects.conflicts import conflicts
from tfrecipes.projects.facts import Project, Use
from tfrecipes.tables import releases


def listed_uses(uses: Sequence[Use], most: int = 3) -> str:
    more = f" and {len(uses) - most} more" if len(uses) > most else ""
    return ", ".join(f"{use.name} ({use.origin})" for use in uses[:most]) + more


def release_reason(project: Project, chosen: Candidate, every: Sequence[Candidate], tf: str) -> str:
    said = [f"You passed --tf {tf}."] if tf else []
    met = [line for line in chosen.needs.tensorflow if line not in chosen.unmet]
    said += [f"The project asks for {shown(line)}." for line in met]
    if chosen.unmet and not tf:
        said.append(f"It is the nearest to {shown(chosen.unmet[0])} that suits the project.")
    rivals = [x for x in every if len(x.unmet) <= len(chosen.unmet)]
    rivals = [x for x in rivals if minor(x.release) != minor(chosen.release)]
    if not rivals:
        return " ".join(said) or "It is the only release for that Python."
    # The rival that tells most is the next later release, or else the next earlier one.
    ours = version_tuple(chosen.release)
    later = sorted((x for x in rivals if _order(x) > ours), key=_order)
    rivals = later + sorted((x for x in rivals if _order(x) < ours), key=_order, reverse=True)
    if lacks := next((x for x in rivals if len(x.missing) > len(chosen.missing)), None):
        uses = [use for use in lacks.missing if use not in chosen.missing]
        said.append(f"The code uses {listed_uses(uses, 2)}, which {minor(lacks.release)} lacks.")
    on_same_python = (x for x in rivals if x.python == chosen.python)
    if worse := next((x for x in on_same_python if len(x.conflicts) > len(chosen.conflicts)), None):
        line = next(line for line in worse.conflicts if line not in chosen.conflicts)
        said.append(f"{shown(line)} does not work with {minor(worse.release)}.")
    hints = [line for line in tensorflow_hints(chosen.needs) if allows(line, chosen.release)]
    said += [f"{line.origin} mentions {line.text}." for line in hints[:1]]
    if chosen.unmet:
        return " ".join(said)
    if not project.dated:
        said.append("The project has no date, so it is the newest that fits.")
    elif day_of(chosen.release) <= project.dated.day:
        said.append(f"Of the releases that fit, it was the newest on {project.dated.day}.")
    else:
        said.append(f"Of the releases that fit, it is the first after {project.dated.day}.")
    return " ".join(said)


def python_reason(
    project: Project, chosen: Candidate, every: Sequence[Candidate], python: str
) -> str:
    if python:
        return f"You passed --python {python}, or an --env that has it."
    files = (*declared_python(project, hint=False), *declared_python(project, hint=True))
    said = [
        f"{each.path} asks for Python{each.python}."
        if allows_python(each, chosen.python)
        else f"{each.path} asks for Python{each.python}, which does not suit this release."
        for each in files[:1]
    ]
    if releases.pythons(chosen.release) == (chosen.python,):
        return " ".join([*said, f"It is the only one for TensorFlow {chosen.release}."])
    rivals = (x for x in every if x.release == chosen.release)
    if worse := next((x for x in rivals if len(x.conflicts) > len(chosen.conflicts)), None):
        line = next(line for line in worse.conflicts if line not in chosen.conflicts)
        said.append(f"{shown(line)} has a wheel for it, and none for {worse.python}.")
    elif no_wheel := _no_wheel(chosen):
        said.append(f"It has wheels for the version nearest to {shown(no_wheel[0])}.")
    elif not files:
        said.append(f"It was in common use on {chosen.day}." if chosen.day else "")
    return " ".join(filter(None, said)) or "It is the newest that fits, an installed one first."


def _order(candidate: Candidate) -> tuple[int, ...]:
    return version_tuple(candidate.release)


def _no_wheel(chosen: Candidate) -> list[Requirement]:
    by_tables = conflicts(chosen.conflicts, chosen.release)
    return [line for line in chosen.conflicts if line not in by_tables]


def release_changes(chosen: Candidate, best: Candidate, tf: str) -> list[Change]:
    """Return a change for each TensorFlow line of the project that the release does not meet."""
    changes = []
    for line in chosen.unmet:
        if tf:
            reason = f"You passed --tf {tf}."
        elif line in best.unmet:
            reason = "No such release can be installed here, so the nearest that fits is used."
        else:
            reason = f"The project failed with {best.release}."
        changes.append(Change.moved(line, chosen.release, reason))
    return changes

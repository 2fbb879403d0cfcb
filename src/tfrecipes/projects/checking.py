"""What must be true of a project before versions are chosen, and what to say if it is not."""

from __future__ import annotations

import re
from dataclasses import replace
from datetime import date

from tfrecipes.model import BadInput, Requirement, Requirements
from tfrecipes.projects.availability import exact_version
from tfrecipes.projects.facts import Dated, Declaration, Project, Use
from tfrecipes.projects.needs import uses_tensorflow
from tfrecipes.resolve.index import Index

#: Fewer exact pins than this may be old workarounds, which say little about the project's age.
_PINS_FOR_A_DATE = 3
_CONVERT = "Convert it to Python 3, for example with `2to3 -w .` (it came with Python up to 3.12)."


def parse_date(text: str) -> Dated:
    """Read `--date`. A year or a month means its last day."""
    found = re.fullmatch(r"(\d{4})(?:[-/.](\d\d?))?(?:[-/.](\d\d?))?(?:[T ].*)?", text.strip())
    try:
        year, month, day = found.groups() if found else ("", "", "")
        year, month = int(year), int(month or 12)
        if day:
            return Dated(date(year, month, int(day)), "--date")
        date(year, month, 1)
        following = date(year + month // 12, month % 12 + 1, 1)
        return Dated(date.fromordinal(following.toordinal() - 1), "--date")
    except ValueError:
        raise BadInput(f"--date cannot be {text!r}.", "Write it as 2020-05-31.") from None


def with_flags(project: Project, theirs: Requirements | None, command: str) -> Project:
    """Add the user's `--requirements` as the weightiest file, and the test runner of `--prove`."""
    if theirs:
        first = Declaration(
            theirs.path, theirs.items, theirs.constraints, options=theirs.options, ties=theirs.ties
        )
        project = replace(project, declarations=(first, *project.declarations))
    # Otherwise the shell would find some other environment's pytest, and prove nothing.
    if re.search(r"(?<![\w./-])py\.?test(?![\w./-])", command):
        imports = (*project.code.imports, Use("pytest", "--prove"))
        project = replace(project, code=replace(project.code, imports=imports))
    return project


def with_line(project: Project, line: Requirement) -> Project:
    """Return the project as if one of its files also had this constraint."""
    implied = Declaration(project.declarations[0].path, constraints=(line,))
    return replace(project, declarations=(*project.declarations, implied))


def require_usable(project: Project, *, named_release: bool, force: bool) -> None:
    """Refuse a folder that has no TensorFlow in it, or whose code is mostly Python 2."""
    code = project.code
    if not (named_release or uses_tensorflow(project)):
        error = BadInput(
            f"Nothing in {project.folder} imports or requires TensorFlow or Keras.",
            "Check the path. To set that folder up with TensorFlow anyway, pass --tf.",
        )
        raise BadInput.of([*error.problems, *project.problems[:5]])
    if len(code.python2) * 2 > code.files and not force:
        raise BadInput(
            f"This is Python 2 code ({_some(code.python2)}), and the oldest Python here is 3.7.",
            f"{_CONVERT} Or pass --force to make the environment first.",
        )


def reading_notes(project: Project) -> list[str]:
    """Return what could not be read."""
    notes = [f"{each.cause} {each.fix}".strip() for each in project.problems[:10]]
    if len(project.problems) > len(notes):
        notes.append(f"{len(project.problems) - len(notes)} more files or lines could not be read.")
    if project.code.python2:
        notes.append(f"Some code runs on Python 2 only: {_some(project.code.python2)}. {_CONVERT}")
    return notes


def dated_by_pins(project: Project, index: Index) -> Project:
    """Give a project that has no date the day of its newest exact pin."""
    lines = [x for each in project.declarations for x in (*each.items, *each.constraints)]
    pins = {line.name: pin for line in lines if (pin := exact_version(line))}
    if project.dated or len(pins) < _PINS_FOR_A_DATE:
        return project
    index.prefetch(pins)
    days = [
        x.day for name in pins for x in index.versions(name) if x.version == pins[name] and x.day
    ]
    return replace(project, dated=Dated(max(days), "its newest pin")) if days else project


def _some(files: tuple[str, ...]) -> str:
    return ", ".join(files[:3]) + (f" and {len(files) - 3} more" if len(files) > 3 else "")

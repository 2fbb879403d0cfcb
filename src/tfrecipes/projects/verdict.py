"""What the proof of a project found, and what that means for the user."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tfrecipes.knowledge import names
from tfrecipes.model import Problem
from tfrecipes.projects.facts import Project
from tfrecipes.projects.needs import why_refused
from tfrecipes.projects.proof import Unresolved
from tfrecipes.tables import import_names

#: How many unresolved names are printed. `--json` has them all.
_SHOWN = 10


@dataclass
class Verdict:
    project: Project
    unresolved: Sequence[Unresolved]
    #: How `--prove` failed, if it did.
    command_failure: str = ""

    @property
    def blocking(self) -> list[Unresolved]:
        """Return what does not resolve, apart from what the project can run without.

        That is what only tests and examples use. A package also lists what it needs, so a module
        that it neither lists nor imports outside a function serves an optional feature.
        """
        code = self.project.code
        main = {use.name for use in (*code.imports, *code.names) if not use.auxiliary}
        is_package = any(each.name and each.items for each in self.project.declarations)
        lazy = {use.name for use in code.imports if use.deferred and is_package}
        return [
            each
            for each in self.unresolved
            if each.name in main and not (each.name in lazy and _is_unknown_module(each))
        ]

    @property
    def is_proven(self) -> bool:
        return not (self.unresolved or self.command_failure)

    @property
    def may_pass_elsewhere(self) -> bool:
        """Return whether another release or Python could cure everything that failed."""
        if any(why_refused(self.project, each.name) for each in self.blocking):
            return False
        return not any(_is_unknown_module(x) or _is_unknown_name(x) for x in self.blocking)

    def problems(self) -> list[Problem]:
        """Return the reasons not to publish the environment."""
        problems = _problems(self.blocking, self.project)
        if self.command_failure:
            problems.append(Problem(f"The proof {self.command_failure}"))
        return problems

    def notes(self) -> list[str]:
        """Return all that failed, for an environment that is published nonetheless."""
        return [*(problem.cause for problem in self.problems()), *self.auxiliary_notes()]

    def auxiliary_notes(self) -> list[str]:
        blocking = self.blocking
        others = _problems([each for each in self.unresolved if each not in blocking], self.project)
        return [
            f"In a test, an example or an optional feature: {problem.cause}" for problem in others
        ]

    def as_json(self) -> dict[str, Any]:
        unresolved = [
            {"name": each.name, "origin": each.origin, "error": each.error}
            for each in self.unresolved
        ]
        return {"proven": self.is_proven, "unresolved": unresolved}


def _problems(unresolved: Sequence[Unresolved], project: Project) -> list[Problem]:
    by_error: dict[str, Unresolved] = {}
    for each in unresolved:
        by_error.setdefault(each.error, each)
    problems = [
        Problem(
            f"{each.name} ({each.origin}) does not resolve: {each.error}",
            why_refused(project, each.name) or _fix(each),
        )
        for each in list(by_error.values())[:_SHOWN]
    ]
    if len(by_error) > _SHOWN:
        problems.append(Problem(f"{len(by_error) - _SHOWN} more do not: --json lists them."))
    return problems


def _fix(each: Unresolved) -> str:
    if _is_unknown_module(each):
        return "If a package gives that module, name it in a file and pass --requirements FILE."
    if _is_unknown_name(each):
        near = names.nearest(each.name)
        return "No release has that name." + (f" The nearest is {near[0]}." if near else "")
    if _is_tensorflows(each) and (having := names.releases_with(each.name)):
        return f"TensorFlow has it from {having[0]} to {having[-1]}."
    return ""


def _is_tensorflows(each: Unresolved) -> bool:
    return each.name.partition(".")[0] in ("tensorflow", "keras")


def _is_unknown_name(each: Unresolved) -> bool:
    return _is_tensorflows(each) and not names.releases_with(each.name)


def _is_unknown_module(each: Unresolved) -> bool:
    module = each.name.partition(".")[0]
    is_absent = each.error.endswith(f"No module named '{module}'")
    return is_absent and not _is_tensorflows(each) and not import_names.distribution(each.name)

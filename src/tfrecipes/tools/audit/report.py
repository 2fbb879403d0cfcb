"""What an audit found."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tfrecipes.model import Problem


@dataclass(frozen=True)
class AuditReport:
    """A verdict, and the facts behind it."""

    #: The verdict in one sentence.
    summary: str
    #: In the order in which a user would meet them.
    problems: tuple[Problem, ...] = ()
    #: Sentences that qualify the verdict.
    notes: tuple[str, ...] = ()
    #: More keys for the JSON.
    facts: Mapping[str, Any] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return not self.problems

    def as_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "summary": self.summary,
            "problems": [
                {**problem.as_json(), "name": problem.name, "file": problem.file}
                for problem in self.problems
            ],
            "notes": list(self.notes),
            **self.facts,
        }

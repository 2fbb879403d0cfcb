"""What an audit found."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Incompatibility:
    """One reason why the binaries will not run."""

    #: `cpu`, `symbol`, `library`, `architecture` or `macos`.
    kind: str
    #: The CPU feature, symbol, library, architecture or macOS version that is missing.
    name: str
    #: The binary that needs it.
    file: str
    cause: str
    fix: str


@dataclass(frozen=True)
class AuditReport:
    """A verdict, and the facts behind it."""

    #: The verdict in one sentence.
    summary: str
    #: In the order in which a user would meet them.
    problems: tuple[Incompatibility, ...] = ()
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
            "problems": [asdict(problem) for problem in self.problems],
            "notes": list(self.notes),
            **self.facts,
        }

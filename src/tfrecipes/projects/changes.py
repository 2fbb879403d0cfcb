"""A difference between what a project declares and what is installed for it."""

from __future__ import annotations

from dataclasses import dataclass

from tfrecipes.model import Requirement
from tfrecipes.system.credentials import redact


@dataclass(frozen=True)
class Change:
    #: `moved`, `added`, `left-out` or `built`.
    kind: str
    package: str
    #: The change and its reason, as the user reads it.
    text: str

    @classmethod
    def moved(cls, line: Requirement, to: str, reason: str) -> Change:
        """Record a pin that is not kept. `to` is empty until the new version is known."""
        where = f" to {to}" if to else ""
        return cls("moved", line.name, f"Moved {shown(line)}{where}: {reason}")

    @classmethod
    def left_out(cls, line: Requirement, reason: str) -> Change:
        return cls("left-out", line.name, f"Left out {shown(line)}: {reason}")

    @classmethod
    def added(cls, line: Requirement, reason: str) -> Change:
        return cls("added", line.name, f"Added {redact(line.text)}: {reason}")


def shown(line: Requirement) -> str:
    return f"{redact(line.text)} ({line.origin})"

"""A difference between what a project declares and what is installed for it."""

from __future__ import annotations

from dataclasses import dataclass

from tfrecipes.model import Requirement
from tfrecipes.system.credentials import redact

EARLIER = "earlier"
LATER = "later"
ADD = "add"
LEAVE_OUT = "leave-out"


@dataclass(frozen=True)
class Change:
    #: `moved`, `added`, `left-out`, `built`, or `optional` for what only side code would need.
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


@dataclass(frozen=True)
class Move:
    """A repair of one package, after a round in which the project failed."""

    package: str
    #: `EARLIER`, `LATER`, `ADD` or `LEAVE_OUT`.
    kind: str
    #: The version to move to, or as near to it as the other packages allow.
    version: str = ""
    reason: str = ""
    #: False if the project runs without it. No other pin gives way to such a move.
    is_vital: bool = True
    after_failed_build: bool = False

    @property
    def change(self) -> Change:
        if self.kind == ADD:
            pin = f"{self.package}=={self.version}" if self.version else self.package
            return Change("added", self.package, f"Added {pin}: {self.reason}")
        return Change(
            "moved", self.package, f"Moved {self.package} to {self.version}: {self.reason}"
        )


def shown(line: Requirement) -> str:
    return f"{redact(line.text)} ({line.origin})"

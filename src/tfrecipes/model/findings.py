"""What `diagnose` and `doctor` report."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Literal

#: A `warning` is something that works now and is worth fixing. Only `doctor` gives warnings.
Severity = Literal["error", "warning", "harmless"]


@dataclass(frozen=True)
class Finding:
    """A fault, or an alarming message that is harmless."""

    #: A slug that names the fault, such as `protobuf-too-new`.
    kind: str
    severity: Severity
    cause: str
    fix: str
    #: The text in the log that identified the fault.
    evidence: str = ""
    #: Set when other faults leave the same message: how to tell this one from them.
    check: str = ""
    #: False if the fix is only reported to work. `fix` then says so too.
    confirmed: bool = True
    #: A public report of the same fault.
    report: str = ""

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

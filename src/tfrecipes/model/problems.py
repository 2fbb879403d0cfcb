"""What can be wrong, and the errors that carry it to the user with an exit status."""

from __future__ import annotations

import errno
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from tfrecipes.model.machine import Machine

_Error = TypeVar("_Error", bound="RecipesError")
FREE_SPACE = "Free some space (`clean` does), or set TFRECIPES_HOME to a folder on another disk."


@dataclass(frozen=True)
class Problem:
    """What is wrong, and what to do about it."""

    cause: str
    fix: str = ""


class RecipesError(Exception):
    """One or more problems, shown without a traceback."""

    exit_code = 1

    def __init__(self, cause: str, fix: str = "", *, log: Path | None = None) -> None:
        super().__init__(cause)
        self.problems: tuple[Problem, ...] = (Problem(cause, fix),)
        self.log = log
        #: Set by the executor to the step that was running.
        self.step = ""
        #: The machine that it happened on, which helps to tell one known fault from another.
        self.machine: Machine | None = None
        #: What was known so far, for `--json`.
        self.data: Mapping[str, object] = {}

    @classmethod
    def of(cls: type[_Error], problems: Sequence[Problem], *, log: Path | None = None) -> _Error:
        """Report several problems together."""
        error = cls("; ".join(problem.cause for problem in problems), log=log)
        error.problems = tuple(problems)
        return error


class StepFailed(RecipesError):
    """A step or a check failed."""

    @classmethod
    def from_os_error(cls, error: OSError) -> StepFailed:
        where = f": {error.filename}" if error.filename else ""
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        fix = FREE_SPACE if full else "Check that the path is right, and that you may use it."
        return cls(f"{error.strerror or error}{where}.", fix)


class BadInput(RecipesError):
    """A flag or a file that the user gave is wrong."""

    exit_code = 2


class Unsupported(RecipesError):
    """This machine cannot run what was requested."""

    exit_code = 3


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

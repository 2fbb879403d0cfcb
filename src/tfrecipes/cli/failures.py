"""Sends a failed step's log through `diagnose`."""

from __future__ import annotations

import re
from dataclasses import replace

from tfrecipes.model import Problem, RecipesError, StepFailed
from tfrecipes.model.problems import FREE_SPACE, NOT_PROVEN
from tfrecipes.system.text import log_tail

_MOST_FAULTS = 3
_FULL = re.compile("No space left on device|Disk quota exceeded")


def explain(error: RecipesError) -> list[Problem]:
    """Return the error's own problems, then any known faults found in its step's output."""
    problems = list(error.problems)
    if not isinstance(error, StepFailed):
        return problems
    if error.has(NOT_PROVEN) and problems[0].fix:  # The project's proof has found the cause.
        return problems
    from tfrecipes.tools.diagnose import diagnose_text  # Slow to import.

    output = f"{_last_step(error)}\n{error}"
    known = [each for each in diagnose_text(output, error.machine) if each.severity == "error"]
    for fault in known[:_MOST_FAULTS]:
        cause = f"[{fault.kind}] {fault.cause}"
        if fault.check:
            cause += f" To be sure: {fault.check}"
        problems.append(replace(fault, cause=cause))
    if not any(problem.fix for problem in problems):
        fix = FREE_SPACE if _FULL.search(output) else "This is not a known fault: read the log."
        problems[-1] = replace(problems[-1], fix=fix)
    return problems


def _last_step(error: RecipesError) -> str:
    """Return the end of the log, from where the failed step began."""
    if not (error.log and error.log.is_file()):
        return ""
    return log_tail(error.log).rpartition(f"== {error.step}: ")[2]

"""The jobs that any recipe can name. A recipe brings its own in a `jobs.py` of this shape."""

from __future__ import annotations

import glob
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfrecipes.engine.execution import Execution
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.model import BadInput, StepFailed
from tfrecipes.tools.audit.cpu import audit_environment as audit_cpu_environment
from tfrecipes.tools.audit.cpu import audit_wheel
from tfrecipes.tools.audit.metal import audit_environment as audit_metal_environment
from tfrecipes.tools.audit.report import AuditReport


def cpu(run: Execution, cpu: str, wheel: str = "", env: str = "") -> dict[str, Any]:
    """Fail if a wheel (a `*` in its name matches) or an environment needs more than `cpu` has."""
    if bool(wheel) == bool(env):
        raise BadInput("The job audit.cpu takes either `wheel` or `env`.", "Correct the recipe.")
    if env:
        return _passed(run, audit_cpu_environment(Prefix(Path(env)), cpu, ctx=run.ctx))
    path = Path(wheel)
    found = sorted(path.parent.glob("*".join(map(glob.escape, path.name.split("*")))))
    if len(found) != 1:
        raise StepFailed(f"{len(found)} files match {wheel}, not one.", "Build the wheel again.")
    return _passed(run, audit_wheel(found[0], cpu, ctx=run.ctx))


def metal(run: Execution, env: str) -> dict[str, Any]:
    """Fail if the environment's plugin will not load into its TensorFlow on this macOS."""
    macos = run.machine.os_version if run.machine.os == "macos" else ""
    return _passed(run, audit_metal_environment(Prefix(Path(env)), macos))


def _passed(run: Execution, report: AuditReport) -> dict[str, Any]:
    with run.ctx.log.open("a", encoding="utf-8", errors="replace") as log:
        lines = (report.summary, *(problem.cause for problem in report.problems), *report.notes)
        log.writelines(f"{line}\n" for line in lines)
    if not report.ok:
        problems = report.problems[:5]
        raise StepFailed.of(problems, log=run.ctx.log)
    return report.as_json()


JOBS: dict[str, Callable[..., Any]] = {"audit.cpu": cpu, "audit.metal": metal}

"""`audit`: check whether binaries will run, without running them."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Optional

from tfrecipes.cli.command import Result, command
from tfrecipes.model import BadInput, option
from tfrecipes.system.work_context import Reporter, WorkContext

if TYPE_CHECKING:
    from tfrecipes.tools.audit.report import AuditReport

_SHOWN = 8


@dataclass(frozen=True)
class Options:
    wheel: Optional[Path] = option(None, "The wheel to read.", positional=True)
    env: str = option("", "Read this environment instead: a name, a virtualenv or a conda prefix.")
    plugin: Optional[Path] = option(None, "A tensorflow-metal wheel: will it load into that?")
    cpu: str = option("", "A CPU's name, such as westmere: can it run that? Default: this one.")
    machine: str = option("", "Judge for this machine's CPU or macOS: a profile or a file.")


@command("audit", Options)
def audit(options: Options, reporter: Reporter) -> Result:
    """Say whether a Metal plugin will load, or whether a CPU can run a wheel, by reading them."""
    from tfrecipes.tools.audit.selection import run_audit

    if options.wheel and options.env:
        raise BadInput("Both a wheel and --env were given.", "Name one of them.")
    if options.plugin and options.cpu:
        raise BadInput(
            "--plugin reads Mac binaries and --cpu reads Linux ones.", "Give one of them."
        )
    report = run_audit(
        wheel=options.wheel,
        env=options.env,
        plugin=options.plugin,
        cpu=options.cpu,
        machine=options.machine,
        ctx=WorkContext(reporter),
    )
    return Result(report.as_json(), _lines(report), report.ok)


def _lines(report: AuditReport) -> list[str]:
    lines = [report.summary]
    lines += [f"  {problem.cause}" for problem in report.problems[:_SHOWN]]
    if len(report.problems) > _SHOWN:
        lines.append(f"  And {len(report.problems) - _SHOWN} more, which --json lists.")
    lines += report.notes
    for problem in report.problems:
        fix = f"  fix: {problem.fix}"
        if fix not in lines:
            lines.append(fix)
    return lines

"""What `bench` and `tune` share on the command line: their inputs, and their three reports."""

from __future__ import annotations

import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from tfrecipes.cli.command import Result, table
from tfrecipes.envs import environments
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.model import BadInput, Machine, RecipesError
from tfrecipes.system.work_context import Reporter, WorkContext
from tfrecipes.tools.bench.reports import save
from tfrecipes.tools.bench.results import SpeedReport, Table


def find_all(names: Sequence[str], reporter: Reporter) -> list[Prefix]:
    """Find the named environments, or the default one if none is named."""
    return [environments.find(name, reporter) for name in names or [""]]


def ask_to_run(script: str, runs: int) -> None:
    """Go on only if the user agrees. Nothing holds back what a script writes or deletes."""
    warning = f"bench runs {script} for real, {runs} times or more, with all that it writes."
    if sys.stdin.isatty():
        print(f"{warning} Go on? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() in ("y", "yes"):
            return
    raise BadInput(warning, "Nothing was run. To agree beforehand, add --yes.")


def present(report: SpeedReport, machine: Machine, html: Path | None, ctx: WorkContext) -> Result:
    """Save and show a report. An interrupted report is shown too, and then an error is raised."""
    data = save(report, machine, html, ctx)
    lines = []
    for details in report.details:
        lines += _lines(details)
    if report.measured:
        lines += _lines(report.table())
    lines += report.summary
    for heading, snippet in report.snippets.items():
        lines += ["", f"{heading}:", *(f"    {line}" for line in snippet)]
    if lines and lines[-1]:
        lines.append("")
    lines.append(f"Machine: {machine.cpu_brand or machine.cpu}, {machine.cores} cores")
    if html:
        lines.append(f"Report: {html}")
    if report.interruption is None:
        return Result(data, lines)
    ctx.reporter.note("\n".join(["", *lines]))
    error = RecipesError("Interrupted.", f"The results so far are above, and in {data['receipt']}.")
    error.exit_code = 128 + getattr(report.interruption, "number", signal.SIGINT)
    error.data = data
    raise error


def _lines(content: Table) -> list[str]:
    return [content.title, *table(content.headings, content.rows), ""]

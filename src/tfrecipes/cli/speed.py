"""What `bench` and `tune` share on the command line: their inputs, and their three reports."""

from __future__ import annotations

import signal
from collections.abc import Sequence
from pathlib import Path

from tfrecipes.bench.results import SpeedReport, Table
from tfrecipes.bench.saving import save
from tfrecipes.cli.command import Result, table
from tfrecipes.envs import environments
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.model import Machine, RecipesError
from tfrecipes.system.work_context import WorkContext


def find_all(names: Sequence[str]) -> list[Prefix]:
    return [environments.find(name) for name in names or [""]]


def present(report: SpeedReport, machine: Machine, html: Path | None, ctx: WorkContext) -> Result:
    """Save and show a report. An interrupted report is shown too, and then an error is raised."""
    data = save(report, machine, html, ctx)
    lines = [line for details in report.details for line in _lines(details)]
    lines += _lines(report.table()) if report.measured else []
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

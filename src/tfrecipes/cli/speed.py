"""What `bench` and `tune` share on the command line: their inputs, and their three reports."""

from __future__ import annotations

import signal
from collections.abc import Sequence
from pathlib import Path

from tfrecipes.bench import page
from tfrecipes.bench.results import Report, Table
from tfrecipes.cli.command import Result, table
from tfrecipes.envs import environments
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.machines.lookup import machine_json
from tfrecipes.model import BadInput, Machine, RecipesError
from tfrecipes.system.home import folder
from tfrecipes.system.keeping import check_output, write_output
from tfrecipes.system.plain import plain
from tfrecipes.system.reporter import Reporter
from tfrecipes.system.storage import write_json


def find_all(names: Sequence[str]) -> list[Prefix]:
    return [environments.find(name) for name in names or [""]]


def check_report_path(path: Path | None) -> None:
    """Refuse now what could not be written after minutes of measuring."""
    if path is None:
        return
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise BadInput(f"--report cannot be {path}.", "Name a file that ends in .html.")
    check_output(path, "--report")


def present(
    report: Report, machine: Machine, html: Path | None, log: Path, reporter: Reporter
) -> Result:
    """Store and show a report. One that was interrupted is shown too, as an error."""
    receipt = folder("receipts") / f"{log.stem}.json"
    data = {**report.as_json(), "machine": machine_json(machine), "log": str(log)}
    data.update(receipt=str(receipt), report=str(html) if html else None)
    write_json(receipt, plain(data))
    for note in (
        write_output(html, page.render(report, machine).encode(errors="replace")) if html else ()
    ):
        reporter.note(note)
    lines = [line for details in report.details for line in _lines(details)]
    lines += _lines(report.table()) if report.measured else []
    lines += report.summary
    for heading, snippet in report.snippets.items():
        lines += ["", f"{heading}:", *(f"    {line}" for line in snippet)]
    lines += [""] * any(lines[-1:]) + [
        f"Machine: {machine.cpu_brand or machine.cpu}, {machine.cores} cores"
    ]
    lines += [f"Report: {html}"] * bool(html)
    if report.interruption is None:
        return Result(data, lines)
    reporter.note("\n".join(["", *lines]))
    error = RecipesError("Interrupted.", f"The results so far are above, and in {receipt}.")
    error.exit_code = 128 + getattr(report.interruption, "number", signal.SIGINT)
    error.data = data
    raise error


def _lines(content: Table) -> list[str]:
    return [content.title, *table(content.headings, content.rows), ""]

"""Saves the results of `bench` and `tune` as a receipt, and as an HTML page on request."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tfrecipes.machines.lookup import machine_json
from tfrecipes.model import BadInput, Machine
from tfrecipes.system.home import folder
from tfrecipes.system.keeping import check_output, write_output
from tfrecipes.system.schemas import plain
from tfrecipes.system.storage import write_json
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tools.bench import page
from tfrecipes.tools.bench.results import SpeedReport


def check_report_path(path: Path | None) -> None:
    """Refuse a report path that cannot be written, before minutes are spent on measuring."""
    if path is None:
        return
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise BadInput(f"--report cannot be {path}.", "Name a file that ends in .html.")
    check_output(path, "--report")


def save(
    report: SpeedReport, machine: Machine, html: Path | None, ctx: WorkContext
) -> dict[str, Any]:
    """Write the files, and return the receipt's contents."""
    receipt = folder("receipts") / f"{ctx.log.stem}.json"
    data = {**report.as_json(), "machine": machine_json(machine), "log": str(ctx.log)}
    data.update(receipt=str(receipt), report=str(html) if html else None)
    write_json(receipt, plain(data))
    if html:
        for note in write_output(html, page.render(report, machine).encode(errors="replace")):
            ctx.reporter.note(note)
    return data

"""The files that `bench` and `tune` write: a receipt, and an HTML page on request."""

from __future__ import annotations

import time
from collections.abc import Iterable
from html import escape
from pathlib import Path
from typing import Any

from tfrecipes import __version__
from tfrecipes.machines.lookup import machine_json
from tfrecipes.model import BadInput, Machine
from tfrecipes.system.credentials import redact
from tfrecipes.system.home import folder
from tfrecipes.system.keeping import check_output, write_output
from tfrecipes.system.schemas import plain
from tfrecipes.system.storage import FORMAT, write_json
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tools.bench import stats
from tfrecipes.tools.bench.results import Row, SpeedReport, Table, figure

#: Milliseconds a step, as the articles' authors reported them.
_ARTICLES = {
    "cnn": [
        ("Apple M1, CPU", "312–344"),
        ("Apple M1, Metal", "95"),
        ("An Intel CPU", "260"),
        ("GeForce GTX 1060", "35"),
    ],
    "mlp": [
        ("Intel MacBook, stock TensorFlow", "2"),
        ("Intel MacBook, ML Compute on the CPU", "3"),
        ("Intel MacBook, ML Compute on the GPU", "32"),
    ],
}
#: A cell up to this long, such as a figure with its interval, stays on one line.
_SHORT_CELL = 28
_STYLE = """
:root { color-scheme: light dark; --ink: #1c2330; --dim: #5a6475; --line: #d9dee7;
  --panel: #f2f4f8; --bar: #a3b1c6; --best: #f59a3c; --paper: #fff }
@media (prefers-color-scheme: dark) { :root { --ink: #e8ebf1; --dim: #a0aabb; --line: #363e4d;
  --panel: #1f2530; --bar: #56657e; --best: #b8661a; --paper: #14181f } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 64rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem; margin-bottom: 0 } h2 { font-size: 1.05rem; margin: 2rem 0 .5rem }
p { margin: .4rem 0 } .dim { color: var(--dim) }
.label { display: flex; justify-content: space-between; gap: 1rem; margin-top: .8rem }
.label b { white-space: nowrap }
.track { position: relative; height: 1.5rem; background: var(--panel) }
.bar { height: 100%; background: var(--bar) } .bar.best { background: var(--best) }
.interval { position: absolute; top: 25%; height: 50%; box-sizing: border-box;
  border: solid var(--ink); border-width: 0 2px;
  background: linear-gradient(var(--ink), var(--ink)) center / 100% 2px no-repeat }
.scroll { overflow-x: auto } table { border-collapse: collapse; width: 100%; font-size: .9rem }
th, td { text-align: left; padding: .35rem .8rem .35rem 0; border-bottom: 1px solid var(--line);
  font-variant-numeric: tabular-nums; white-space: nowrap; vertical-align: top }
.long { white-space: normal; min-width: 10rem }
th { color: var(--dim); font-weight: 600 }
pre { background: var(--panel); padding: .7rem 1rem; overflow-x: auto }
"""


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
        for note in write_output(html, render(report, machine).encode(errors="replace")):
            ctx.reporter.note(note)
    return data


def render(report: SpeedReport, machine: Machine) -> str:
    """Return the report as one HTML page, with no script and nothing to fetch."""
    title = _text(f"tfrecipes {report.task}: {report.workload.name}")
    stamp = f"{time.strftime('%Y-%m-%d %H:%M %Z')}, tfrecipes {__version__}"
    parts = [f"<h1>{title}</h1>", f'<p class="dim">{_text(stamp)}</p>']
    if report.interruption:
        parts.append("<p><b>Interrupted: these are the results so far.</b></p>")
    parts += [f"<p>{_text(sentence)}</p>" for sentence in report.summary]
    if report.measured:
        parts += [*_chart(report.measured, report.workload.unit), _table(report.table())]
    for heading, lines in report.snippets.items():
        code = _text("\n".join(lines))
        parts.append(f"<h2>{_text(heading)}</h2><pre>{code}</pre>")
    parts += map(_table, [*report.details, _machine(machine)])
    if report.workload.name in _ARTICLES:
        rows: list[tuple[str, ...]] = list(_ARTICLES[report.workload.name])
        heading = "From the articles: other hardware, not measured here"
        parts.append(_table(Table(heading, ("Machine", "ms/step"), rows)))
    head = (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
        f'<meta name="format" content="{FORMAT}">\n<title>{title}</title>\n<style>{_STYLE}</style>'
    )
    return "\n".join([head, *parts, "</html>\n"])


def _text(text: str) -> str:
    """Make text safe for the page: no credentials, no markup, and only valid Unicode."""
    return escape(redact(text)).encode(errors="replace").decode()


def _chart(rows: list[Row], unit: str) -> Iterable[str]:
    yield "<h2>Time (shorter is better)</h2>"
    yield '<p class="dim">Bars are medians over fresh processes; whiskers are their intervals.</p>'
    scale = 100 / max(row.time.high for row in rows)
    for row in rows:
        estimate = row.time
        kind = "bar best" if _leads(row, rows) else "bar"
        width = estimate.value * scale
        whisker_left = estimate.low * scale
        whisker_width = (estimate.high - estimate.low) * scale
        yield (
            f'<div class="label"><span>{_text(row.label)}</span>'
            f"<b>{figure(estimate.value)} {unit}</b></div>"
            f'<div class="track"><div class="{kind}" '
            f'style="width:{width:.2f}%"></div><div class="interval" '
            f'style="left:{whisker_left:.2f}%;width:{whisker_width:.2f}%">'
            "</div></div>"
        )


def _leads(row: Row, rows: list[Row]) -> bool:
    """Return whether a row is the quickest, by a lead that the statistics support."""
    if row is not min(rows, key=lambda other: other.time.value):
        return False
    if row.verdict == stats.FASTER:
        return True
    return any(other.reference is row and other.verdict == stats.SLOWER for other in rows)


def _table(table: Table) -> str:
    rows = [_table_row("th", table.headings)]
    rows += [_table_row("td", row) for row in table.rows]
    lines = "\n".join(rows)
    return f'<h2>{_text(table.title)}</h2><div class="scroll"><table>\n{lines}\n</table></div>'


def _table_row(tag: str, cells: Iterable[str]) -> str:
    html = ""
    for cell in cells:
        attribute = ' class="long"' if len(cell) > _SHORT_CELL else ""
        html += f"<{tag}{attribute}>{_text(cell)}</{tag}>"
    return f"<tr>{html}</tr>"


def _machine(machine: Machine) -> Table:
    row = (
        f"{machine.cpu_brand} ({machine.cpu})",
        str(machine.cores),
        f"{machine.memory_gb:.0f} GB",
        ", ".join(gpu.name for gpu in machine.gpus) or "none",
        f"{machine.os} {machine.os_version}, {machine.arch}",
    )
    return Table("Machine", ("CPU", "Cores", "Memory", "GPU", "System"), [row])

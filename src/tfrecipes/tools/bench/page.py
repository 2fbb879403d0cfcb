"""A report as one HTML page, with no script and nothing to fetch."""

from __future__ import annotations

import time
from collections.abc import Iterable
from html import escape

from tfrecipes import __version__
from tfrecipes.model import Machine
from tfrecipes.system.storage import FORMAT
from tfrecipes.system.text import redact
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


def render(report: SpeedReport, machine: Machine) -> str:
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
    return escape(redact(text)).encode(errors="replace").decode()


def _chart(rows: list[Row], unit: str) -> Iterable[str]:
    yield "<h2>Time (shorter is better)</h2>"
    yield '<p class="dim">Bars are medians over fresh processes; whiskers are their intervals.</p>'
    scale = 100 / max(row.time.high for row in rows)
    quickest = min(rows, key=lambda row: row.time.value)
    for row in rows:
        time = row.time
        # A lead is highlighted only if the statistics support it.
        leads = row is quickest and "faster" in row.verdict
        leads |= row is quickest and any(r.reference is row and r.verdict == "slower" for r in rows)
        yield (
            f'<div class="label"><span>{_text(row.label)}</span>'
            f"<b>{figure(time.value)} {unit}</b></div>"
            f'<div class="track"><div class="bar{" best" * leads}" '
            f'style="width:{time.value * scale:.2f}%"></div><div class="interval" '
            f'style="left:{time.low * scale:.2f}%;width:{(time.high - time.low) * scale:.2f}%">'
            "</div></div>"
        )


def _table(table: Table) -> str:
    def line(tag: str, cells: Iterable[str]) -> str:
        marked = ((' class="long"' * (len(cell) > _SHORT_CELL), _text(cell)) for cell in cells)
        return "<tr>" + "".join(f"<{tag}{mark}>{text}</{tag}>" for mark, text in marked) + "</tr>"

    lines = "\n".join([line("th", table.headings), *(line("td", row) for row in table.rows)])
    return f'<h2>{_text(table.title)}</h2><div class="scroll"><table>\n{lines}\n</table></div>'


def _machine(machine: Machine) -> Table:
    row = (
        f"{machine.cpu_brand} ({machine.cpu})",
        str(machine.cores),
        f"{machine.memory_gb:.0f} GB",
        ", ".join(gpu.name for gpu in machine.gpus) or "none",
        f"{machine.os} {machine.os_version}, {machine.arch}",
    )
    return Table("Machine", ("CPU", "Cores", "Memory", "GPU", "System"), [row])

"""The measurements that `bench`, `tune` and every kind of report share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tfrecipes.tools.bench import stats
from tfrecipes.tools.bench.runner import Survey
from tfrecipes.tools.bench.settings import DEFAULTS, Settings, Workload

_Item = TypeVar("_Item")


def interleaved(items: Sequence[_Item], turn: int) -> Iterator[_Item]:
    """Yield the items for one round of runs. Alternate rounds are reversed to cancel drift."""
    return reversed(items) if turn % 2 else iter(items)


@dataclass(eq=False)
class Row:
    """One environment, device and settings, with the time from each of its processes."""

    label: str
    env: str
    survey: Survey
    settings: Settings = DEFAULTS
    samples: list[float] = field(default_factory=list)
    #: The row that this one is compared with.
    reference: Row | None = None
    #: The confidence level of that comparison's interval.
    level: float = 0.95
    ceiling_gflops: float | None = None

    @property
    def device(self) -> str:
        chosen = self.settings.device
        return chosen if chosen in self.survey.devices else self.survey.device

    @property
    def time(self) -> stats.Estimate:
        return stats.median(self.samples)

    @property
    def gflops(self) -> float | None:
        return self.survey.flops / self.time.value / 1e6 if self.survey.flops else None

    @property
    def speedup(self) -> stats.Estimate | None:
        if not (self.reference and self.reference.samples and self.samples):
            return None
        return stats.speedup(self.reference.samples, self.samples, self.level)

    @property
    def verdict(self) -> str:
        return stats.verdict(self.speedup, self.level) if self.speedup else ""

    @property
    def comparison(self) -> str:
        ratio = self.speedup
        if ratio is None:
            return ""
        if self.verdict == stats.FASTER:
            return f"{ratio.value:.2f}× faster ({ratio.low:.2f}–{ratio.high:.2f})"
        if self.verdict == stats.SLOWER:
            return f"{1 / ratio.value:.2f}× slower ({1 / ratio.high:.2f}–{1 / ratio.low:.2f})"
        return self.verdict

    def as_json(self) -> dict[str, Any]:
        time = self.time
        ratio = self.speedup
        return {
            "label": self.label,
            "env": self.env,
            "tensorflow": self.survey.tensorflow,
            "device": self.device,
            "ms_per_step": time.value,
            "interval": [time.low, time.high],
            "confidence": time.confidence,
            "samples": self.samples,
            "gflops": self.gflops,
            "ceiling_gflops": self.ceiling_gflops,
            "compared_with": self.reference.label if self.reference else None,
            "speedup": ratio.value if ratio else None,
            "speedup_interval": [ratio.low, ratio.high] if ratio else None,
            "speedup_confidence": ratio.confidence if ratio else None,
            "verdict": self.verdict or None,
        }


@dataclass(frozen=True)
class Table:
    title: str
    headings: tuple[str, ...]
    rows: list[tuple[str, ...]]


@dataclass
class SpeedReport:
    """All that a task found."""

    task: str
    workload: Workload
    rows: list[Row] = field(default_factory=list)
    #: The findings, in sentences.
    summary: list[str] = field(default_factory=list)
    #: Lines to copy, under their headings.
    snippets: dict[str, list[str]] = field(default_factory=dict)
    details: list[Table] = field(default_factory=list)
    #: More keys for the JSON.
    data: dict[str, Any] = field(default_factory=dict)
    #: The interrupt that ended the task early, if any.
    interruption: KeyboardInterrupt | None = None

    @property
    def measured(self) -> list[Row]:
        return [row for row in self.rows if row.samples]

    def as_json(self) -> dict[str, Any]:
        return {
            "model": self.workload.name,
            "unit": self.workload.unit,
            **self.data,
            "results": [row.as_json() for row in self.measured],
            "summary": self.summary,
            "interrupted": self.interruption is not None,
        }

    def table(self) -> Table:
        """Return the rows as text, without the columns that are empty."""
        headings = (
            "Run",
            "TensorFlow",
            "Device",
            self.workload.unit,
            "Interval",
            "Runs",
            "GFLOP/s",
            "Of ceiling",
            "Comparison",
        )
        rows = [_cells(row) for row in self.measured]
        columns = {}
        for index, heading in enumerate(headings):
            cells = [row[index] for row in rows]
            if any(cells):
                columns[heading] = cells
        return Table("Results", tuple(columns), list(zip(*columns.values())))


def figure(value: float) -> str:
    """Format a number with three digits or more, and never with an exponent."""
    # Each limit is where rounding would add a digit.
    if value >= 99.95:
        return f"{value:,.0f}"
    if value >= 9.995:
        return f"{value:.1f}"
    if value >= 1:
        return f"{value:.2f}"
    return f"{value:.3f}"


def _cells(row: Row) -> tuple[str, ...]:
    time = row.time
    interval = ""
    if time.confidence:
        interval = f"{figure(time.low)}–{figure(time.high)} ({time.confidence:.0%})"
    gflops = figure(row.gflops) if row.gflops else ""
    of_ceiling = ""
    if row.gflops and row.ceiling_gflops:
        of_ceiling = f"{row.gflops / row.ceiling_gflops:.0%} of {figure(row.ceiling_gflops)}"
    return (
        row.label,
        row.survey.tensorflow,
        row.device,
        figure(time.value),
        interval,
        str(len(row.samples)),
        gflops,
        of_ceiling,
        row.comparison,
    )


def distinct(names: Sequence[str]) -> list[str]:
    """Return the names, with a number after each repeat."""
    labels = []
    for index, name in enumerate(names):
        count = names[: index + 1].count(name)
        labels.append(name if count == 1 else f"{name} #{count}")
    return labels


def fastest(rows: Sequence[Row]) -> tuple[Row, str]:
    """Return the quickest row, and a sentence that says whether its lead is real."""
    best, second, *_ = sorted(rows, key=lambda row: row.time.value)
    lead = Row(best.label, best.env, best.survey, samples=best.samples, reference=second)
    if lead.verdict == stats.FASTER:
        return best, f"Fastest: {best.label}, {lead.comparison} than {second.label}."
    return best, f"Between the quickest two, {best.label} and {second.label}: {lead.verdict}."

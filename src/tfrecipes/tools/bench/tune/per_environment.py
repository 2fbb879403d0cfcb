"""`tune` for one environment: a baseline, a search, and fresh runs of the winner."""

from __future__ import annotations

import math
import sys
import time
from dataclasses import dataclass, field, replace
from typing import Any

from tfrecipes.model import BadInput, Machine, StepFailed
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tools.bench.results import Row, Table, figure
from tfrecipes.tools.bench.runner import Forks, RunFailed, Runner, Sample, Survey
from tfrecipes.tools.bench.settings import DEFAULTS, INTER_OP, INTRA_OP, Settings
from tfrecipes.tools.bench.stats import FASTER, FEWEST_PAIRS, Estimate
from tfrecipes.tools.bench.tune.search import (
    Candidate,
    OutOfTime,
    Search,
    loss_mismatch,
    search_space,
)

#: Fresh pairs of runs for the confirmation.
MIN_PAIRS = FEWEST_PAIRS
MAX_PAIRS = 30
#: The test is repeated after each pair, so each one is stricter than the 95% that is wanted in all.
LEVEL = 0.98
#: The pairs that the search leaves time for, if this share of the budget allows.
_RESERVED_PAIRS = 8
_CONFIRMING_SHARE = 0.6
#: Once the interval ends below this, there is no gain worth more runs.
_WORTHWHILE = 1.1


@dataclass
class Tuning:
    """One environment's progress. It can be reported at any moment."""

    runner: Runner
    name: str
    ctx: WorkContext
    survey: Survey | None = None
    search: Search | None = None
    #: The baseline's and the winner's fresh runs. With no winner, only the first.
    rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def explore(self, machine: Machine, mixed_precision: bool, seconds: float) -> None:
        """Search, leaving enough of `seconds` to confirm the result."""
        # Forking is unsafe on macOS.
        forks = Forks(self.runner.prefix.python, self.ctx.log) if sys.platform == "linux" else None
        try:
            self._explore(machine, mixed_precision, seconds, forks)
        finally:
            if forks:
                forks.close()

    def _first_run(self, forks: Forks | None, deadline: float) -> Sample:
        """Survey the environment, and run the workload on its defaults."""
        forked = replace(self.runner, forks=forks)
        self.survey = forked.survey(timeout=deadline - time.monotonic())
        return forked.sample(DEFAULTS, self.survey.steps, timeout=deadline - time.monotonic())

    def _explore(
        self, machine: Machine, mixed_precision: bool, seconds: float, forks: Forks | None
    ) -> None:
        deadline = time.monotonic() + seconds
        try:
            first = self._first_run(forks, deadline)
        except RunFailed as error:
            if not error.timed_out:
                raise
            raise BadInput(
                f"The budget ran out before one run of {self.runner.workload.name} had ended.",
                "Raise --budget: tuning takes ten runs or more.",
            ) from error
        if not all(map(math.isfinite, first.losses)):
            raise StepFailed(
                f"On default settings the loss is {first.losses[-1]}, so no result can be checked.",
                "Fix the model first.",
                log=self.ctx.log,
            )
        assert self.survey
        runner = replace(self.runner, forks=forks)
        space = search_space(self.survey, machine, runner.workload, mixed_precision=mixed_precision)
        self.notes += space.notes

        def measure(settings: Settings, cutoff_ms: float) -> Sample:
            left = self._search_seconds(deadline - time.monotonic(), seconds)
            if left < first.seconds:
                raise OutOfTime
            self.ctx.reporter.status(f"trying {settings}")
            self.ctx.reporter.progress(seconds - (deadline - time.monotonic()), seconds)
            return self._sample(runner, settings, left + first.seconds / 2, cutoff_ms)

        self.search = Search(space, first, measure)
        finished = self.search.run()
        alternatives = sum(len(values) for values in space.values.values())
        tried = len(self.search.candidates) - 1  # The baseline is among them.
        if not finished and tried < alternatives:
            self.notes.append("The budget ended the search early. A larger one may find more.")

    def _search_seconds(self, left: float, budget: float) -> float:
        """Return how much of the time left the search may use. The rest is for confirming."""
        assert self.search
        pair = self.pair_seconds
        one_run = self.search.baseline.samples[0].seconds
        if left > MIN_PAIRS * pair + one_run:
            affordable = int(budget * _CONFIRMING_SHARE / pair)
            reserved = min(max(MIN_PAIRS, affordable), _RESERVED_PAIRS)
            return left - reserved * pair
        if len(self.search.candidates) > 1 and left > MIN_PAIRS * pair * 0.8:
            # There is about enough time to confirm what has been found.
            return 0
        # Nothing can be confirmed, so the search may have it all.
        return left

    def _sample(
        self, runner: Runner, settings: Settings, left: float, cutoff_ms: float = 0
    ) -> Sample:
        """Run once. A timeout is a hang, unless it was the budget that cut the run short."""
        assert self.search and self.survey
        hang_seconds = 4 * self.search.baseline.samples[0].seconds + 5
        try:
            return runner.sample(
                settings, self.survey.steps, cutoff_ms=cutoff_ms, timeout=min(hang_seconds, left)
            )
        except RunFailed as error:
            if error.timed_out and left < hang_seconds:
                raise OutOfTime from error
            raise

    @property
    def pair_seconds(self) -> float:
        """Return how long a run of the baseline and one of the leader take."""
        assert self.search
        candidates = (self.search.baseline, self.search.leader)
        return sum(candidate.samples[-1].seconds for candidate in candidates)

    def prepare_confirmation(self) -> None:
        """Create the rows that the confirmation runs will fill."""
        assert self.search and self.survey
        ceiling = self.survey.ceiling_gflops
        defaults = Row(f"{self.name}, defaults", self.name, self.survey, ceiling_gflops=ceiling)
        self.rows = [defaults]
        best = self.search.leader.settings
        if best == DEFAULTS:
            return
        tuned = Row(
            f"{self.name}, tuned", self.name, self.survey, best, reference=defaults, level=LEVEL
        )
        # Another precision or device has another peak speed.
        if not (best.precision or best.device):
            tuned.ceiling_gflops = ceiling
        self.rows.append(tuned)

    def confirm(self, row: Row, left: float) -> None:
        """Add one fresh run to a row. A winner that fails now is dropped."""
        assert self.search
        try:
            sample = self._sample(self.runner, row.settings, left)
            fault = loss_mismatch(sample, self.search.baseline.samples) if row.reference else ""
        except RunFailed as error:
            if not row.reference:
                raise
            fault = error.reason
        if fault:
            self.search.candidates[row.settings].rejected = fault
            self.notes.append(f"The winner was dropped in a fresh run: {fault}.")
            self.rows.remove(row)
        else:
            row.samples.append(sample.ms)

    def measure_ceiling(self, left: float) -> None:
        """Remeasure the peak speed, which the winner's device, precision or oneDNN may change."""
        winner = self.winner
        if winner is None or not winner.survey.flops:
            return
        # The peak is the machine's, so it is measured with no thread limit.
        env = dict(winner.settings.env)
        env.pop(INTRA_OP, None)
        env.pop(INTER_OP, None)
        settings = replace(winner.settings, env=tuple(env.items()), compile=())
        if settings == DEFAULTS or left <= self.pair_seconds / 2:
            return
        try:
            found = self.runner.survey(settings, workload=False, timeout=left).ceiling_gflops
        except RunFailed:
            return
        winner.ceiling_gflops = max(found or 0, winner.ceiling_gflops or 0)
        if not (settings.precision or settings.device):
            self.rows[0].ceiling_gflops = winner.ceiling_gflops

    @property
    def winner(self) -> Row | None:
        """Return the tuned row, if fresh runs showed that it is faster."""
        return next((row for row in self.rows if row.verdict == FASTER), None)

    @property
    def best(self) -> Row | None:
        """Return the winner, or else the defaults if they have had a fresh run."""
        if self.winner:
            return self.winner
        if self.rows and self.rows[0].samples:
            return self.rows[0]
        return None

    @property
    def settings(self) -> Settings:
        return self.winner.settings if self.winner else DEFAULTS

    @property
    def keras_lines(self) -> list[str]:
        is_mlcompute = self.survey is not None and "any" in self.survey.devices
        return self.settings.keras_lines(mlcompute=is_mlcompute)

    @property
    def candidates(self) -> list[Candidate]:
        return self.search.ranked if self.search else []

    @property
    def speedup_so_far(self) -> Estimate | None:
        """Return the tuned row's speedup, whether or not fresh runs have confirmed it."""
        for row in self.rows:
            if row.reference:
                return row.speedup
        return None

    @property
    def settled(self) -> bool:
        """Return whether some settings were tried, and the best of them has a verdict."""
        if not self.rows or len(self.candidates) <= 1:
            return False
        if any(len(row.samples) < MIN_PAIRS for row in self.rows):
            return False
        if self.winner:
            return True
        ratio = self.speedup_so_far
        return ratio is None or ratio.high < _WORTHWHILE

    def conclusion(self) -> str:
        if self.winner:
            return f"{self.name}: {self.winner.comparison} with {self.settings}."
        if self.settled:
            return f"{self.name}: keep the defaults; nothing was measurably faster."
        leader = self.search.leader.settings if self.search else DEFAULTS
        if leader == DEFAULTS:
            return f"{self.name}: not confirmed. There was not enough time to find any setting."
        ratio = self.speedup_so_far
        so_far = f", {ratio.value:.2f}× so far" if ratio else ""
        return f"{self.name}: not confirmed in the time given. The candidate is {leader}{so_far}."

    def search_table(self) -> Table:
        rows: list[tuple[str, ...]] = []
        for candidate in self.candidates:
            ms = figure(candidate.ms) if candidate.samples else ""
            settings = str(candidate.settings)
            if candidate.rejected:
                settings += f" (rejected: {candidate.rejected})"
            rows.append((ms, str(len(candidate.samples)), settings))
        headings = (self.runner.workload.unit, "Runs", "Settings")
        return Table(f"Search in {self.name} (rough figures, unconfirmed)", headings, rows)

    def as_json(self) -> dict[str, Any]:
        best = self.best
        ratio = self.winner.speedup if self.winner else None
        rough = self.search.baseline.ms if self.search else None
        return {
            "env": self.name,
            "tensorflow": self.survey.tensorflow if self.survey else None,
            "baseline_ms": self.rows[0].time.value if best else rough,
            "best_ms": best.time.value if best else rough,
            "speedup": ratio.value if ratio else 1.0,
            "speedup_interval": [ratio.low, ratio.high] if ratio else None,
            "speedup_confidence": ratio.confidence if ratio else None,
            "confirmed": self.settled,
            "settings": self.settings.as_json(),
            "candidate": self.search.leader.settings.as_json() if self.search else None,
            "keras_lines": self.keras_lines,
            "candidates": [candidate.as_json() for candidate in self.candidates],
        }

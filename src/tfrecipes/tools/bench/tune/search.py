"""Finding the fastest settings with few runs, each of them noisy."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tfrecipes.tools.bench.results import interleaved
from tfrecipes.tools.bench.runner import RunFailed, Sample
from tfrecipes.tools.bench.settings import DEFAULTS, Settings
from tfrecipes.tools.bench.tune.knobs import SearchSpace

#: A candidate this much slower than the leader is stopped within its first run.
HOPELESS = 1.6
#: A candidate within this ratio of the leader gets a second run at once.
PROMISING = 1.1
#: A candidate within this ratio of the leader stays for the final comparison.
CONTENDING = 1.35
#: The speedup that each setting must give to be worth keeping.
_GAIN_PER_SETTING = 1.02


class OutOfTime(Exception):
    """The time for searching is spent."""


@dataclass(eq=False)
class Candidate:
    """One combination of settings, and its runs so far."""

    #: The parameters that are not at their default.
    choice: dict[str, Settings]
    samples: list[Sample] = field(default_factory=list)
    #: Why the candidate cannot win; empty if it can.
    rejected: str = ""

    @property
    def settings(self) -> Settings:
        return Settings.joining(self.choice.values())

    @property
    def ms(self) -> float:
        """Return the median. Of two middle runs take the quicker, since noise only adds time."""
        return statistics.median_low(sample.ms for sample in self.samples)

    @property
    def score(self) -> float:
        """Return the time, with a penalty for each setting. Lower is better."""
        if self.rejected or not self.samples:
            return math.inf
        return self.ms * _GAIN_PER_SETTING ** len(self.settings.words)

    def as_json(self) -> dict[str, Any]:
        return {
            "settings": self.settings.as_json(),
            "samples": [sample.ms for sample in self.samples],
            "rejected": self.rejected or None,
        }


def loss_mismatch(sample: Sample, baseline: Sequence[Sample]) -> str:
    """Describe how a run's loss differs from the baseline's; empty if it learns the same."""
    known = [run.losses for run in baseline if run.losses]
    if not known:
        return ""
    if not sample.losses:
        return "it reported no loss"
    last_losses = [losses[-1] for losses in known]
    first = statistics.median(losses[0] for losses in known)
    last = statistics.median(last_losses)
    spread = max(last_losses) - min(last_losses)
    # The tolerance is about a quarter of what the baseline learnt. That allows for another dropout
    # mask or rounding, but not for a model that does not learn.
    learnt = min(abs(first - last), abs(last)) if first != last else abs(last) / 5
    tolerance = learnt / 4 + abs(last) / 200 + 2 * spread
    if abs(sample.losses[-1] - last) <= tolerance:
        return ""
    return f"its loss is {sample.losses[-1]:.4g}, and the baseline's {last:.4g}"


class Search:
    """Changes one setting at a time from the best so far, then compares the closest candidates.

    `measure` takes the settings and the time per step at which to give up. It raises `RunFailed`
    or `OutOfTime`.
    """

    def __init__(
        self, space: SearchSpace, baseline: Sample, measure: Callable[[Settings, float], Sample]
    ) -> None:
        self._space = space
        self._measure = measure
        self.baseline = Candidate({}, [baseline])
        self.candidates = {DEFAULTS: self.baseline}
        #: Values that failed or lost by far. They cost the most time, so none is tried twice.
        self._dropped: set[Settings] = set()

    @property
    def ranked(self) -> list[Candidate]:
        return sorted(self.candidates.values(), key=lambda candidate: candidate.score)

    @property
    def leader(self) -> Candidate:
        return self.ranked[0]

    def run(self) -> bool:
        """Search until done. Return False if the time ran out first."""
        try:
            self._try(self._space.first_guess)
            self._sample(self.baseline)
            self._sweep()
            self._race(places=4, runs=3)
            self._sweep()  # A setting may gain more alongside those that were changed after it.
            self._race(places=3, runs=4)
            self._race(places=2, runs=6)
        except OutOfTime:
            return False
        return True

    def _sweep(self) -> None:
        """Try each value of each parameter, and its default, on top of the leader."""
        for name, values in self._space.values.items():
            for value in (*values, DEFAULTS):
                if value in self._dropped:
                    continue
                candidate = self._try({**self.leader.choice, name: value})
                if value != DEFAULTS and candidate.score > self.leader.score * HOPELESS:
                    self._dropped.add(value)

    def _try(self, choice: dict[str, Settings]) -> Candidate:
        """Return the candidate for a combination, after running it if it is new."""
        candidate = Candidate({name: value for name, value in choice.items() if value != DEFAULTS})
        if candidate.settings in self.candidates:
            return self.candidates[candidate.settings]
        rival = self.leader
        self._sample(candidate)
        if candidate.score < rival.score * PROMISING:
            self._sample(candidate)
        return candidate

    def _race(self, places: int, runs: int) -> None:
        """Run the best few candidates again, until those that stay close have `runs` each."""
        for turn in range(runs):
            best = self.ranked[:places]
            close = [each for each in best if each.score < best[0].score * CONTENDING]
            if len(close) < 2:
                return
            for candidate in interleaved(close, turn):
                if len(candidate.samples) < runs:
                    self._sample(candidate)

    def _sample(self, candidate: Candidate) -> None:
        try:
            sample = self._measure(candidate.settings, self.leader.ms * HOPELESS)
        except RunFailed as error:
            if candidate is self.baseline:
                raise
            candidate.rejected = error.reason
        else:
            if candidate is not self.baseline:
                candidate.rejected = loss_mismatch(sample, self.baseline.samples)
            candidate.samples.append(sample)
        self.candidates[candidate.settings] = candidate

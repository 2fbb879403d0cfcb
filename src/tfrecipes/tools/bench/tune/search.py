"""The settings that `tune` may try, and its search among them."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tfrecipes.envs.variables import XLA_FLAGS
from tfrecipes.model import Machine, version_tuple
from tfrecipes.tools.bench.results import interleaved
from tfrecipes.tools.bench.runner import RunFailed, Sample, Survey
from tfrecipes.tools.bench.settings import (
    AUTO_JIT,
    DEFAULTS,
    INTER_OP,
    INTRA_OP,
    ONEDNN,
    POOL,
    Settings,
    Workload,
)

_BFLOAT16 = frozenset({"avx512_bf16", "amx_bf16", "bf16"})
#: With this many steps in a timed epoch, a step is short enough for Python's share of it to matter.
_SHORT_STEPS = 32
#: A step with this little arithmetic is short too, however slow a busy machine made it look.
_SHORT_FLOPS = 5e8
#: The `steps_per_execution` to try. More is never slower, so a smaller one would waste runs.
_FUSED_STEPS = 128


@dataclass
class SearchSpace:
    """The parameters that the search may change."""

    #: Each parameter's alternatives to its default, the likeliest gains first.
    values: dict[str, list[Settings]] = field(default_factory=dict)
    #: A combination to try before any parameter alone.
    first_guess: dict[str, Settings] = field(default_factory=dict)
    #: Why something that was asked for is left out.
    notes: list[str] = field(default_factory=list)


def has_bfloat16(machine: Machine) -> bool:
    return bool(_BFLOAT16 & machine.cpu_features)


def search_space(
    survey: Survey, machine: Machine, workload: Workload, *, mixed_precision: bool
) -> SearchSpace:
    """Return the settings to try."""
    is_keras = workload.model != "matmul"
    has_few_flops = survey.flops is not None and survey.flops < _SHORT_FLOPS
    short_steps = has_few_flops or survey.steps >= _SHORT_STEPS

    space = SearchSpace()
    values = {
        "steps": _steps_per_execution(survey) if is_keras else [],
        "device": [Settings(device=device) for device in survey.devices[1:]],
        "onednn": _onednn(survey, machine),
        "precision": _precision(survey, machine, is_keras, space.notes) if mixed_precision else [],
        "memory": [_variables({POOL: 1})] if survey.device == "cpu" else [],
        "threads": _threads(machine.cores, short_steps),
        "xla": _xla(survey) if is_keras else [],
    }
    if short_steps:
        # Short steps lose time both to Python and to waking threads. Removing only one of these
        # costs shows little gain, so both settings are tried together.
        for name in ("steps", "threads"):
            if values[name]:
                space.first_guess[name] = values[name][0]
    else:
        # Python's share of a long step is small, so fusing steps is tried last.
        values["steps"] = values.pop("steps")
    space.values = {name: options for name, options in values.items() if options}
    return space


def _variables(variables: Mapping[str, object]) -> Settings:
    return Settings(env=tuple((name, str(value)) for name, value in variables.items()))


def _steps_per_execution(survey: Survey) -> list[Settings]:
    steps = min(_FUSED_STEPS, survey.steps)
    if steps <= 2:
        return []
    options = []
    for name in ("steps_per_execution", "experimental_steps_per_execution"):
        if name in survey.compile_parameters:
            options.append(Settings(compile=((name, steps),)))
    return options


def _onednn(survey: Survey, machine: Machine) -> list[Settings]:
    if machine.os != "linux" or version_tuple(survey.tensorflow) < (2, 5):
        return []
    return [_variables({ONEDNN: int(on)}) for on in (True, False) if on != survey.onednn]


def _threads(cores: int, short: bool) -> list[Settings]:
    if cores == 1:
        return []
    fewest = 1 if short else 2
    # Half the logical cores is usually the number of physical ones.
    options = []
    for count in sorted({1, 4, cores // 2}):
        if fewest <= count < cores:
            options.append({INTRA_OP: count})
    if short:
        options.append({INTRA_OP: 1, INTER_OP: 1})
    options.append({INTER_OP: 1})
    return [_variables(option) for option in options]


def _xla(survey: Survey) -> list[Settings]:
    if survey.apple:
        return []
    options = [_variables({XLA_FLAGS: AUTO_JIT})]
    if "jit_compile" in survey.compile_parameters:
        # Keras 3 turns XLA on when it sees a GPU, so there the alternative is off.
        is_default = survey.device == "gpu" and version_tuple(survey.keras) >= (3,)
        options.insert(0, Settings(compile=(("jit_compile", not is_default),)))
    return options


def _precision(survey: Survey, machine: Machine, keras: bool, notes: list[str]) -> list[Settings]:
    if not keras:
        reason = "the workload compiles no Keras model"
    elif version_tuple(survey.tensorflow) < (2, 4):
        reason = "it needs TensorFlow 2.4 or later"
    elif survey.device == "gpu":
        return [Settings(precision="mixed_float16"), Settings(precision="mixed_bfloat16")]
    elif has_bfloat16(machine):
        return [Settings(precision="mixed_bfloat16")]
    else:
        reason = "this CPU has no bfloat16 instructions"
    notes.append(f"Mixed precision was not tried: {reason}.")
    return []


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

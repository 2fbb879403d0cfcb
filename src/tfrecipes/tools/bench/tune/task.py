"""The `tune` task: it shares the budget between environments, reports, and applies the result."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress

from tfrecipes.envs import variables
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.model import BadInput, Machine
from tfrecipes.system.shells import shell
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tools.bench.results import SpeedReport, distinct, fastest, interleaved
from tfrecipes.tools.bench.runner import Runner
from tfrecipes.tools.bench.settings import DEFAULTS
from tfrecipes.tools.bench.tune import applying
from tfrecipes.tools.bench.tune.per_environment import MAX_PAIRS, MIN_PAIRS, Tuning
from tfrecipes.tools.bench.tune.search import OutOfTime
from tfrecipes.tools.bench.workloads import Workload

MAX_BUDGET = 24 * 3600


def check_budget(budget: float) -> None:
    if not 0 < budget <= MAX_BUDGET:
        raise BadInput(f"--budget cannot be {budget:g}.", f"Give seconds, up to {MAX_BUDGET}.")


def tune(
    prefixes: Sequence[Prefix],
    workload: Workload,
    machine: Machine,
    *,
    budget: float,
    mixed_precision: bool = False,
    apply: bool = False,
    force: bool = False,
    ctx: WorkContext,
) -> SpeedReport:
    """Search each environment in turn, then confirm them all in the same rounds."""
    if apply:
        for prefix in prefixes:
            variables.require_writable(prefix)
    deadline = time.monotonic() + budget
    report = SpeedReport("tune", workload)
    tunings = [
        Tuning(Runner(prefix, workload, ctx, pristine=True), name, ctx)
        for prefix, name in zip(prefixes, distinct([prefix.name for prefix in prefixes]))
    ]
    try:
        for tuning in tunings:
            with ctx.reporter.step("search", f"Try settings for {workload.name} in {tuning.name}"):
                tuning.explore(machine, mixed_precision, budget / len(tunings))
        with ctx.reporter.step("confirm", "Time the winner against the defaults in fresh runs"):
            _confirm(tunings, deadline, ctx)
    except KeyboardInterrupt as interruption:
        report.interruption = interruption
    _describe(report, tunings)
    report.data.update(applied=False, left_out={})
    for tuning in tunings:
        is_final = tuning.settled and not report.interruption
        if apply and is_final:
            with ctx.reporter.step("apply", "Persist what also suits a large model"):
                lines, left_out = applying.apply(tuning, force=force)
            report.summary += lines
            report.data["applied"] = True
            report.data["left_out"].update(left_out)
        elif apply:
            report.summary.append(f"Nothing was applied to {tuning.name}.")
        elif tuning.settings != DEFAULTS:
            report.summary.append("To speed up a script: tfrecipes exec --fast -- train.py")
    return report


def undo(prefix: Prefix) -> dict[str, str]:
    """Remove the variables that `--apply` persisted, and return them."""
    return variables.persist(prefix, applying.OWNER, {})


def _confirm(tunings: list[Tuning], deadline: float, ctx: WorkContext) -> None:
    for tuning in tunings:
        tuning.nominate()
    with suppress(OutOfTime):
        for turn in range(MAX_PAIRS):
            needed = sum(tuning.pair_seconds * len(tuning.rows) / 2 for tuning in tunings)
            arms = [(tuning, row) for tuning in tunings for row in tuning.rows]
            is_open = not all(tuning.settled for tuning in tunings)
            # Until there is a verdict, a round is worth starting even if it may not finish. Later
            # ones only narrow the interval, and must leave time to measure the peak speed.
            if deadline - time.monotonic() < needed * (0.5 if is_open else 1.5):
                break
            if turn >= 2 * MIN_PAIRS and (not is_open or len(arms) == len(tunings)):
                break
            for tuning, row in interleaved(arms, turn):
                ctx.reporter.status(f"round {turn + 1}: {row.label}")
                tuning.confirm(row, deadline - time.monotonic())
    for tuning in tunings:
        tuning.measure_ceiling(deadline - time.monotonic())


def _describe(report: SpeedReport, tunings: list[Tuning]) -> None:
    report.rows = [row for tuning in tunings for row in tuning.rows]
    report.details = [tuning.search_table() for tuning in tunings if tuning.candidates]
    for tuning in tunings:
        report.summary += [tuning.conclusion(), *tuning.notes]
        exports = [shell.assignment(name, value) for name, value in tuning.settings.env]
        for heading, lines in (("Variables", exports), ("Keras lines", tuning.keras_lines)):
            if lines:
                report.snippets[f"{heading} for {tuning.name}"] = lines
    first = tunings[0]
    bests = [tuning.best for tuning in tunings if tuning.best]
    if len(bests) > 1:
        row, sentence = fastest(bests)
        first = next(tuning for tuning in tunings if tuning.best is row)
        report.summary.append(sentence)
    report.data = {
        **first.as_json(),
        "fastest": first.name,
        "environments": [tuning.as_json() for tuning in tunings],
    }

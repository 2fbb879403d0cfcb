"""The `tune` task: it shares the budget between environments, reports, and applies the result."""

from __future__ import annotations

import os
import shlex
import time
from collections.abc import Sequence
from contextlib import suppress

from tfrecipes.bench.results import SpeedReport, distinct, fastest, interleaved
from tfrecipes.bench.runner import TUNED_VARIABLES, Runner
from tfrecipes.bench.tune.per_environment import MAX_PAIRS, MIN_PAIRS, Tuning
from tfrecipes.bench.tune.search import OutOfTime
from tfrecipes.bench.workloads import Workload
from tfrecipes.envs import variables
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.variables import XLA_FLAGS
from tfrecipes.model import BadInput, Machine
from tfrecipes.system.work_context import WorkContext

OWNER = "tune"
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
    report.data["applied"] = False
    for tuning in tunings:
        if apply and tuning.settled and not report.interruption:
            report.summary += _apply(tuning)
            report.data["applied"] = True
        elif apply:
            report.summary.append(f"Nothing was applied to {tuning.name}.")
        elif tuning.settings.env:
            report.summary.append(f"With --apply, the variables would persist in {tuning.name}.")
    return report


def undo(prefix: Prefix) -> dict[str, str]:
    """Remove the variables that `--apply` persisted, and return them."""
    return variables.persist(prefix, OWNER, {})


def _confirm(tunings: list[Tuning], deadline: float, ctx: WorkContext) -> None:
    for tuning in tunings:
        tuning.nominate()
    with suppress(OutOfTime):
        for turn in range(MAX_PAIRS):
            needed = sum(tuning.pair_seconds * len(tuning.rows) / 2 for tuning in tunings)
            arms = [(tuning, row) for tuning in tunings for row in tuning.rows]
            # The first rounds are worth starting even if they may not finish. Later rounds must
            # leave time to measure the peak speed.
            if deadline - time.monotonic() < needed * (0.5 if turn < MIN_PAIRS else 1.5):
                break
            if len(arms) == 1 and turn >= 2 * MIN_PAIRS:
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
        exports = [f"export {name}={shlex.quote(value)}" for name, value in tuning.settings.env]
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


def _apply(tuning: Tuning) -> list[str]:
    """Persist the variables with which the winner was measured, in one atomic write."""
    prefix, wanted = tuning.runner.prefix, dict(tuning.settings.env)
    lines = []
    others = [v for owner, v in variables.persisted(prefix).items() if owner != OWNER]
    if XLA_FLAGS not in wanted and any("auto_jit" in v.get(XLA_FLAGS, "") for v in others):
        wanted[XLA_FLAGS] = "--tf_xla_auto_jit=0"
        lines.append("XLA's auto-compilation was not faster, so this switches it off.")
    before = variables.persist(prefix, OWNER, wanted)
    if wanted:
        lines.append(
            f"The variables now apply to every program in {tuning.name}, and may not suit "
            "another model; `tune --undo` removes them."
        )
        if tuning.keras_lines:
            lines.append("They were measured together with the Keras lines: add those yourself.")
    else:
        earlier = ", so the earlier ones are removed" if before else ""
        lines.append(f"There are no variables to persist in {tuning.name}{earlier}.")
    shell = [name for name in TUNED_VARIABLES if os.environ.get(name)]
    if "auto_jit" in os.environ.get(XLA_FLAGS, ""):
        shell.append(XLA_FLAGS)
    if shell:
        lines.append(f"Your shell sets {', '.join(shell)}, which overrides this result.")
    return lines

"""`bench`: the same workload on each device of each environment."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from tfrecipes.envs import variables
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.model import BadInput
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tools.bench.results import Row, SpeedReport, distinct, fastest, interleaved
from tfrecipes.tools.bench.runner import Runner, Survey
from tfrecipes.tools.bench.settings import INTER_OP, INTRA_OP, Settings
from tfrecipes.tools.bench.workloads import Workload

MAX_REPEATS = 50

Arm = tuple[Runner, Row]


def check_repeats(repeats: int) -> None:
    if not 1 <= repeats <= MAX_REPEATS:
        raise BadInput(f"--repeats cannot be {repeats}.", f"Give 1 to {MAX_REPEATS}.")


def bench(
    prefixes: Sequence[Prefix],
    workload: Workload,
    *,
    device: str = "",
    repeats: int,
    ctx: WorkContext,
) -> SpeedReport:
    """Measure the environments as they are, with whatever variables they and the shell set."""
    report = SpeedReport("bench", workload)
    arms: list[Arm] = []
    try:
        with ctx.reporter.step("survey", "Find the devices and their ceilings, and warm up"):
            for prefix, name in zip(prefixes, distinct([prefix.name for prefix in prefixes])):
                ctx.reporter.status(name)
                arms += _arms(Runner(prefix, workload, ctx), name, device)
        report.rows = [row for _, row in arms]
        for row in report.rows:
            row.reference = None if row is report.rows[0] else report.rows[0]
            peers = [other for other in report.rows if other.device == row.device]
            row.ceiling_gflops = max(other.survey.ceiling_gflops or 0 for other in peers) or None
        with ctx.reporter.step("measure", f"Time {workload.name} in fresh processes"):
            measure(arms, repeats, ctx)
    except KeyboardInterrupt as interruption:
        report.interruption = interruption
    if len(report.measured) > 1:
        report.summary.append(f"Comparisons are with {report.rows[0].label}.")
        report.summary.append(fastest(report.measured)[1])
    return report


def _arms(runner: Runner, name: str, device: str) -> list[Arm]:
    chosen = Settings(device=device)
    first = survey(runner, chosen)
    if runner.workload.is_script:
        runner.sample(chosen, 1)
    others = () if device else first.devices[1:]
    arms = [(runner, Row(f"{name} ({first.device})" if others else name, name, first, chosen))]
    for other in others:
        settings = Settings(device=other)
        arms.append((runner, Row(f"{name} ({other})", name, survey(runner, settings), settings)))
    return arms


def survey(runner: Runner, settings: Settings) -> Survey:
    """Survey an environment with no thread limit, so the peak speed measured is the machine's."""
    given = variables.combine(os.environ, *variables.persisted(runner.prefix).values())
    if runner.workload.is_script or not {INTRA_OP, INTER_OP} & given.keys():
        return runner.survey(settings)
    free = replace(runner, pristine=True).survey(Settings(device=settings.device), workload=False)
    return replace(runner.survey(settings, ceiling=False), ceiling_gflops=free.ceiling_gflops)


def measure(arms: Sequence[Arm], repeats: int, ctx: WorkContext) -> None:
    """Fill the rows with timed runs. Rows on the same device use laps of the same length."""
    for turn in range(repeats):
        for index, (runner, row) in enumerate(interleaved(arms, turn)):
            ctx.reporter.status(f"round {turn + 1} of {repeats}: {row.label}")
            ctx.reporter.progress(turn * len(arms) + index, repeats * len(arms))
            steps = max(other.survey.steps for _, other in arms if other.device == row.device)
            row.samples.append(runner.sample(row.settings, steps).ms)

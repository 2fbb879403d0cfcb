"""`bench`: the same workload on each device of each environment."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tfrecipes.envs import variables
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.model import BadInput
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tools.bench.results import Row, SpeedReport, distinct, fastest, interleaved
from tfrecipes.tools.bench.runner import Runner, Survey
from tfrecipes.tools.bench.settings import INTER_OP, INTRA_OP, Settings, Workload

MAX_REPEATS = 50


class Case(NamedTuple):
    """One row of the results, and the runner that fills it."""

    runner: Runner
    row: Row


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
    cases: list[Case] = []
    try:
        with ctx.reporter.step("survey", "Find the devices and their ceilings, and warm up"):
            for prefix, name in zip(prefixes, distinct([prefix.name for prefix in prefixes])):
                ctx.reporter.status(name)
                cases += _cases(Runner(prefix, workload, ctx), name, device)
        report.rows = [case.row for case in cases]
        for row in report.rows[1:]:
            row.reference = report.rows[0]
        _share_ceilings(report.rows)
        with ctx.reporter.step("measure", f"Time {workload.name} in fresh processes"):
            measure(cases, repeats, ctx)
    except KeyboardInterrupt as interruption:
        report.interruption = interruption
    if len(report.measured) > 1:
        report.summary.append(f"Comparisons are with {report.rows[0].label}.")
        _, sentence = fastest(report.measured)
        report.summary.append(sentence)
    return report


def _cases(runner: Runner, name: str, device: str) -> list[Case]:
    """Return a case for the given device, or else one for each device of the environment."""
    chosen = Settings(device=device)
    first = survey(runner, chosen)
    if runner.workload.is_script:
        # A survey does not run a script, so this run is its warm-up.
        runner.sample(chosen, 1)
    if device or len(first.devices) <= 1:
        return [Case(runner, Row(name, name, first, chosen))]

    cases = [Case(runner, Row(f"{name} ({first.device})", name, first, chosen))]
    for other in first.devices[1:]:
        settings = Settings(device=other)
        row = Row(f"{name} ({other})", name, survey(runner, settings), settings)
        cases.append(Case(runner, row))
    return cases


def _share_ceilings(rows: Sequence[Row]) -> None:
    """Give each row the best peak speed that any environment reached on its device."""
    for row in rows:
        peers = [other for other in rows if other.device == row.device]
        row.ceiling_gflops = max(peer.survey.ceiling_gflops or 0 for peer in peers) or None


def survey(runner: Runner, settings: Settings) -> Survey:
    """Survey an environment with no thread limit, so the peak speed measured is the machine's."""
    given = variables.combine(os.environ, *variables.persisted(runner.prefix).values())
    limits_threads = INTRA_OP in given or INTER_OP in given
    if runner.workload.is_script or not limits_threads:
        return runner.survey(settings)
    pristine = replace(runner, pristine=True)
    unlimited = pristine.survey(Settings(device=settings.device), workload=False)
    limited = runner.survey(settings, ceiling=False)
    return replace(limited, ceiling_gflops=unlimited.ceiling_gflops)


def measure(cases: Sequence[tuple[Runner, Row]], repeats: int, ctx: WorkContext) -> None:
    """Fill the rows with timed runs. Rows on the same device use epochs of the same length."""
    for turn in range(repeats):
        for index, (runner, row) in enumerate(interleaved(cases, turn)):
            ctx.reporter.status(f"round {turn + 1} of {repeats}: {row.label}")
            ctx.reporter.progress(turn * len(cases) + index, repeats * len(cases))
            steps = max(other.survey.steps for _, other in cases if other.device == row.device)
            row.samples.append(runner.sample(row.settings, steps).ms)

"""The `tune` task: it shares the budget between environments, reports, and applies the result."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from tfrecipes.envs import variables
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.variables import XLA_FLAGS
from tfrecipes.model import BadInput, Machine
from tfrecipes.system.shells import shell
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tools.bench.results import SpeedReport, distinct, fastest, interleaved
from tfrecipes.tools.bench.runner import TUNED_VARIABLES, RunFailed, Runner
from tfrecipes.tools.bench.settings import DEFAULTS, INTRA_OP, Settings, Workload
from tfrecipes.tools.bench.tune.per_environment import MAX_PAIRS, MIN_PAIRS, Tuning
from tfrecipes.tools.bench.tune.search import OutOfTime

MAX_BUDGET = 24 * 3600

#: The name under which `--apply` persists its variables.
OWNER = "tune"
#: Persisted variables reach every program, so they must also suit this model.
LARGE = Workload("cnn")
#: A variable is harmless if the large model's best time with it is within this of its best without.
_TOLERANCE = 1.05
_LARGE_ROUNDS = 2
_LARGE_STEPS = 2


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
    names = distinct([prefix.name for prefix in prefixes])
    tunings = []
    for prefix, name in zip(prefixes, names):
        tunings.append(Tuning(Runner(prefix, workload, ctx, pristine=True), name, ctx))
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
                lines, left_out = _apply(tuning, force=force)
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
    return variables.persist(prefix, OWNER, {})


def _confirm(tunings: list[Tuning], deadline: float, ctx: WorkContext) -> None:
    """Time each environment's best settings against its defaults, in fresh processes."""
    for tuning in tunings:
        tuning.prepare_confirmation()
    with suppress(OutOfTime):
        for turn in range(MAX_PAIRS):
            if not _needs_another_round(tunings, turn, deadline - time.monotonic()):
                break
            runs = []
            for tuning in tunings:
                runs += [(tuning, row) for row in tuning.rows]
            for tuning, row in interleaved(runs, turn):
                ctx.reporter.status(f"round {turn + 1}: {row.label}")
                tuning.confirm(row, deadline - time.monotonic())
    for tuning in tunings:
        tuning.measure_ceiling(deadline - time.monotonic())


def _needs_another_round(tunings: list[Tuning], rounds_done: int, left: float) -> bool:
    round_seconds = sum(tuning.pair_seconds * len(tuning.rows) / 2 for tuning in tunings)
    settled = all(tuning.settled for tuning in tunings)
    # Until there is a verdict, a round is worth starting even if it may not finish. Later ones
    # only narrow the interval, and must leave time to measure the peak speed.
    needed = round_seconds * (1.5 if settled else 0.5)
    if left < needed:
        return False
    if rounds_done < 2 * MIN_PAIRS:
        return True
    has_comparison = any(len(tuning.rows) > 1 for tuning in tunings)
    return has_comparison and not settled


def _describe(report: SpeedReport, tunings: list[Tuning]) -> None:
    """Fill the report with each environment's results. The fastest leads the JSON."""
    for tuning in tunings:
        report.rows += tuning.rows
        if tuning.candidates:
            report.details.append(tuning.search_table())
        report.summary += [tuning.conclusion(), *tuning.notes]
        exports = [shell.assignment(name, value) for name, value in tuning.settings.env]
        if exports:
            report.snippets[f"Variables for {tuning.name}"] = exports
        if tuning.keras_lines:
            report.snippets[f"Keras lines for {tuning.name}"] = tuning.keras_lines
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


def _harmful_variables(runner: Runner, wanted: dict[str, str]) -> dict[str, str]:
    """Return the variables that slow the large model, each with the reason."""
    if runner.workload == LARGE:
        return {}
    harmful = {}
    suspects = {}
    for name, value in wanted.items():
        if name == INTRA_OP:
            # A busy machine would hide this one's cost, so it is not left to a measurement.
            harmful[name] = "a large model needs every core"
        else:
            suspects[name] = Settings(env=((name, value),))

    large = replace(runner, workload=LARGE)
    best_ms: dict[Settings, float] = {}
    for turn in range(_LARGE_ROUNDS):
        if not suspects:
            break
        for settings in interleaved([DEFAULTS, *suspects.values()], turn):
            runner.ctx.reporter.status(f"the large model with {settings}")
            cutoff_ms = 2 * best_ms.get(DEFAULTS, 0)
            try:
                ms = large.sample(settings, _LARGE_STEPS, cutoff_ms=cutoff_ms).ms
            except RunFailed as error:
                for name in suspects:
                    harmful[name] = f"the large model failed: {error.reason}"
                return harmful
            best_ms[settings] = min(ms, best_ms.get(settings, ms))
        limit = best_ms[DEFAULTS] * _TOLERANCE
        suspects = {name: each for name, each in suspects.items() if best_ms[each] > limit}

    for name, settings in suspects.items():
        slowdown = best_ms[settings] / best_ms[DEFAULTS]
        harmful[name] = f"it made a large model {slowdown:.2f}× as slow"
    return harmful


def _others_auto_compile(prefix: Prefix) -> bool:
    """Return whether another task has persisted XLA's auto-compilation flag."""
    for owner, persisted in variables.persisted(prefix).items():
        if owner != OWNER and "auto_jit" in persisted.get(XLA_FLAGS, ""):
            return True
    return False


def _apply(tuning: Tuning, *, force: bool) -> tuple[list[str], dict[str, str]]:
    """Persist the winner's variables in one atomic write. Return lines, and what was left out."""
    prefix = tuning.runner.prefix
    wanted = dict(tuning.settings.env)
    xla_won = XLA_FLAGS in wanted
    left_out = {} if force else _harmful_variables(tuning.runner, wanted)
    lines = []
    for name, reason in left_out.items():
        value = wanted.pop(name)
        lines.append(f"Left out {name}={value}: {reason}. --force persists it.")
    if not xla_won and _others_auto_compile(prefix):
        wanted[XLA_FLAGS] = "--tf_xla_auto_jit=0"
        lines.append("XLA's auto-compilation was not faster, so this switches it off.")
    before = variables.persist(prefix, OWNER, wanted)
    if wanted:
        lines.append(
            f"Every program in {tuning.name} now has {', '.join(wanted)}; `tune --undo` removes "
            "what was set."
        )
        if tuning.keras_lines:
            lines.append("They were measured together with the Keras lines: add those yourself.")
    else:
        earlier = ", so the earlier ones are removed" if before else ""
        lines.append(f"There are no variables to persist in {tuning.name}{earlier}.")
    in_shell = [name for name in TUNED_VARIABLES if os.environ.get(name)]
    if "auto_jit" in os.environ.get(XLA_FLAGS, ""):
        in_shell.append(XLA_FLAGS)
    if in_shell:
        lines.append(f"Your shell sets {', '.join(in_shell)}, which overrides this result.")
    return lines, left_out

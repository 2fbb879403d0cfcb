"""`tune --apply`: persists for a whole environment only what does not slow a large model."""

from __future__ import annotations

import os
from dataclasses import replace

from tfrecipes.envs import variables
from tfrecipes.envs.variables import XLA_FLAGS
from tfrecipes.tools.bench.results import interleaved
from tfrecipes.tools.bench.runner import TUNED_VARIABLES, RunFailed, Runner
from tfrecipes.tools.bench.settings import DEFAULTS, INTRA_OP, Settings
from tfrecipes.tools.bench.tune.per_environment import Tuning
from tfrecipes.tools.bench.workloads import Workload

OWNER = "tune"
LARGE = Workload("cnn")
#: A variable is harmless if the large model's best time with it is within this of its best without.
_TOLERANCE, _ROUNDS, _STEPS = 1.05, 2, 2


def harmful(runner: Runner, wanted: dict[str, str]) -> dict[str, str]:
    """Return the variables that slow the large model, each with the reason."""
    if runner.workload == LARGE:
        return {}
    # A busy machine would hide this one's cost, so it is not left to a measurement.
    found = {INTRA_OP: "a large model needs every core"} if INTRA_OP in wanted else {}
    arms = {name: Settings(env=((name, wanted[name]),)) for name in wanted.keys() - found}
    large = replace(runner, workload=LARGE)
    best: dict[str, float] = {}
    for turn in range(_ROUNDS):
        for name, settings in interleaved([("", DEFAULTS), *arms.items()] if arms else [], turn):
            runner.ctx.reporter.status(f"the large model with {settings}")
            try:
                ms = large.sample(settings, _STEPS, cutoff_ms=2 * best.get("", 0)).ms
            except RunFailed as error:
                return {**found, **dict.fromkeys(arms, f"the large model failed: {error.reason}")}
            best[name] = min(ms, best.get(name, ms))
        arms = {name: each for name, each in arms.items() if best[name] > best[""] * _TOLERANCE}
    slower = {name: f"it made a large model {best[name] / best['']:.2f}× as slow" for name in arms}
    return {**found, **slower}


def apply(tuning: Tuning, *, force: bool) -> tuple[list[str], dict[str, str]]:
    """Persist the winner's variables in one atomic write. Return lines, and what was left out."""
    prefix, wanted = tuning.runner.prefix, dict(tuning.settings.env)
    left_out = {} if force else harmful(tuning.runner, wanted)
    lines = [
        f"Left out {name}={wanted.pop(name)}: {why}. --force persists it."
        for name, why in left_out.items()
    ]
    others = [v for owner, v in variables.persisted(prefix).items() if owner != OWNER]
    if XLA_FLAGS not in dict(tuning.settings.env) and any(
        "auto_jit" in v.get(XLA_FLAGS, "") for v in others
    ):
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
    shell = [name for name in TUNED_VARIABLES if os.environ.get(name)]
    if "auto_jit" in os.environ.get(XLA_FLAGS, ""):
        shell.append(XLA_FLAGS)
    if shell:
        lines.append(f"Your shell sets {', '.join(shell)}, which overrides this result.")
    return lines, left_out

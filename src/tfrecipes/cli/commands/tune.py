"""The `tune` task."""

from __future__ import annotations

from dataclasses import dataclass

from tfrecipes.cli.command import Result, command
from tfrecipes.cli.commands.bench import WorkOptions
from tfrecipes.model import BadInput, option
from tfrecipes.system.reporter import Reporter
from tfrecipes.system.work_context import WorkContext


@dataclass(frozen=True)
class Options(WorkOptions):
    budget: float = option(300, "Seconds for the search and its confirmation, in all.")
    mixed_precision: bool = option(
        False, "Also try bfloat16 or float16, where the hardware has it."
    )
    apply: bool = option(False, "Persist the winning variables in the environment.")
    undo: bool = option(False, "Remove what --apply persisted, and measure nothing.")


@command("tune", Options, uses_home=True)
def tune(options: Options, reporter: Reporter) -> Result:
    """Find the fastest settings for a model or a script, and confirm them on fresh runs."""
    from tfrecipes.bench import workloads
    from tfrecipes.bench.tune import winners
    from tfrecipes.cli import speed
    from tfrecipes.machines.lookup import machine_for
    from tfrecipes.system.home import new_log

    if options.undo:
        if options.apply:
            raise BadInput("--apply and --undo cannot be used together.", "Give one of them.")
        removed = {prefix.name: winners.undo(prefix) for prefix in speed.find_all(options.env)}
        lines = [
            f"Removed from {env}: {', '.join(had) or 'nothing'}." for env, had in removed.items()
        ]
        return Result({"removed": removed}, lines)
    workload = workloads.choose(options.model, options.script, options.args)
    speed.check_report_path(options.report)
    winners.check_budget(options.budget)
    prefixes, machine, log = speed.find_all(options.env), machine_for(""), new_log("tune")
    report = winners.tune(
        prefixes,
        workload,
        machine,
        budget=options.budget,
        mixed_precision=options.mixed_precision,
        apply=options.apply,
        ctx=WorkContext(log=log, reporter=reporter),
    )
    return speed.present(report, machine, options.report, log, reporter)

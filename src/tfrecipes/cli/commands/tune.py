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
    apply: bool = option(False, "Persist the winning variables that also suit a large model.")
    force: bool = option(False, "With --apply: persist the other winning variables too.")
    undo: bool = option(False, "Remove what --apply persisted, and any settings for --script.")


@command("tune", Options, uses_home=True)
def tune(options: Options, reporter: Reporter) -> Result:
    """Find the fastest settings for a model or a script, and confirm them on fresh runs."""
    from tfrecipes.bench import saving, workloads
    from tfrecipes.bench.settings import DEFAULTS
    from tfrecipes.bench.tune import stored, task
    from tfrecipes.cli import speed
    from tfrecipes.machines.lookup import machine_for

    if options.force and not options.apply:
        raise BadInput("--force is for --apply.", "Add --apply, or drop --force.")
    if options.undo:
        if options.apply:
            raise BadInput("--apply and --undo cannot be used together.", "Give one of them.")
        removed, lines = {}, []
        for prefix in speed.find_all(options.env):
            removed[prefix.name] = task.undo(prefix)
            had, script = list(removed[prefix.name]), options.script
            if script and stored.store(script, prefix, machine_for(""), DEFAULTS):
                had.append(f"the settings for {script.name}")
            lines.append(f"Removed from {prefix.name}: {', '.join(had) or 'nothing'}.")
        return Result({"removed": removed}, lines)
    workload = workloads.choose(options.model, options.script, options.args)
    saving.check_report_path(options.report)
    task.check_budget(options.budget)
    prefixes, machine = speed.find_all(options.env), machine_for("")
    ctx = WorkContext.for_task("tune", reporter)
    report = task.tune(
        prefixes,
        workload,
        machine,
        budget=options.budget,
        mixed_precision=options.mixed_precision,
        apply=options.apply,
        force=options.force,
        ctx=ctx,
    )
    return speed.present(report, machine, options.report, ctx)

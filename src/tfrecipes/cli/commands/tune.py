"""The `tune` task."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from tfrecipes.cli.command import Result, command
from tfrecipes.cli.commands.bench import WorkOptions
from tfrecipes.model import BadInput, option
from tfrecipes.system.shells import shell
from tfrecipes.system.work_context import Reporter, WorkContext


@dataclass(frozen=True)
class Options(WorkOptions):
    budget: float = option(300, "Seconds for the search and its confirmation, in all.")
    mixed_precision: bool = option(
        False, "Also try bfloat16 or float16, where the hardware has it."
    )
    apply: bool = option(False, "Persist the winning variables that also suit a large model.")
    force: bool = option(False, "With --apply: persist the other winning variables too.")
    undo: bool = option(False, "Remove what --apply persisted, and any settings for scripts.")
    script: Optional[Path] = option(None, "With --undo: of the scripts' settings, only this one's.")


@command("tune", Options, uses_home=True)
def tune(options: Options, reporter: Reporter) -> Result:
    """Find the fastest settings for a model, and confirm them on fresh runs."""
    from tfrecipes.cli import speed
    from tfrecipes.envs import in_use
    from tfrecipes.machines.lookup import machine_for
    from tfrecipes.tools.bench import reports, settings
    from tfrecipes.tools.bench.tune import task

    if options.force and not options.apply:
        raise BadInput("--force is for --apply.", "Add --apply, or drop --force.")
    if options.undo:
        if options.apply:
            raise BadInput("--apply and --undo cannot be used together.", "Give one of them.")
        return _undo(options, reporter)
    if options.script:
        faster = shell.join(["tfrecipes", "exec", "--fast", "--", str(options.script)])
        raise BadInput("Scripts need no tuning.", f"Run it faster at once: {faster}")
    workload = settings.choose_workload(options.model)
    reports.check_report_path(options.report)
    task.check_budget(options.budget)
    prefixes = speed.find_all(options.env, reporter)
    machine = machine_for("")
    ctx = WorkContext.for_task("tune", reporter)
    with in_use.running_in(*prefixes):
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


def _undo(options: Options, reporter: Reporter) -> Result:
    from tfrecipes.cli import speed
    from tfrecipes.machines.lookup import machine_for
    from tfrecipes.tools.bench.launching import remove_tuned
    from tfrecipes.tools.bench.tune import task

    removed = {}
    lines = []
    for prefix in speed.find_all(options.env, reporter):
        removed[prefix.name] = task.undo(prefix)
        names = list(removed[prefix.name])
        for script in remove_tuned(options.script, prefix, machine_for("")):
            names.append(f"the settings for {script}")
        lines.append(f"Removed from {prefix.name}: {', '.join(names) or 'nothing'}.")
    return Result({"removed": removed}, lines)

"""The `bench` task."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from tfrecipes.cli.command import Result, command
from tfrecipes.model import Smoke, option
from tfrecipes.system.work_context import Reporter, WorkContext


@dataclass(frozen=True)
class WorkOptions:
    """The flags that `bench` and `tune` share."""

    env: tuple[str, ...] = option(
        (), "An environment's name or path. Repeat it to compare several."
    )
    model: str = option(
        "", f"{', '.join(Smoke.MODELS)}, matmul, or file.py:function. Default: mlp."
    )
    report: Optional[Path] = option(None, "Also write the results to this HTML file.")


@dataclass(frozen=True)
class Options(WorkOptions):
    script: Optional[Path] = option(None, "A script of your own. It runs for real, many times.")
    args: str = option("", "The script's arguments, as in --args='--epochs 2'.")
    yes: bool = option(False, "Run the script without asking first.")
    device: str = option("", "Only this device. Default: each.", choices=Smoke.DEVICES)
    repeats: int = option(6, "Fresh processes for each result.")


@command("bench", Options, uses_home=True)
def bench(options: Options, reporter: Reporter) -> Result:
    """Time a model or a script on each device of one or more environments."""
    from tfrecipes.cli import speed
    from tfrecipes.envs import in_use
    from tfrecipes.machines.lookup import machine_for
    from tfrecipes.tools.bench import compare, reports, settings

    workload = settings.choose_workload(options.model, options.script, options.args)
    reports.check_report_path(options.report)
    compare.check_repeats(options.repeats)
    prefixes = speed.find_all(options.env, reporter)
    machine = machine_for("")
    if workload.is_script and not options.yes:
        speed.ask_to_run(workload.name, runs=(options.repeats + 1) * len(prefixes))
    ctx = WorkContext.for_task("bench", reporter)
    with in_use.running_in(*prefixes):
        report = compare.bench(
            prefixes,
            workload,
            device=options.device,
            repeats=options.repeats,
            ctx=ctx,
        )
    return speed.present(report, machine, options.report, ctx)

"""Planning or running one recipe, and saying how it went."""

from __future__ import annotations

import dataclasses
import importlib
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Optional

from tfrecipes.cli.command import Result, program_name
from tfrecipes.cli.loader import catalogue
from tfrecipes.cli.preview import preview
from tfrecipes.model import ENV, BadInput, Install, Machine, Plan, Problem, Unsupported, option
from tfrecipes.runtime import environments
from tfrecipes.runtime.extending import continuing
from tfrecipes.runtime.keeping import check_output, write_output
from tfrecipes.runtime.machines import machine_for
from tfrecipes.runtime.prefixes import Prefix
from tfrecipes.runtime.reporter import Reporter


@dataclass(frozen=True)
class RunFlags:
    """The flags of every recipe."""

    env: str = option("", "The environment's name or path.")
    plan: bool = option(False, "Print the steps and their commands, and change nothing.")
    machine: str = option("", "Plan for a built-in profile, or the output of `doctor --json`.")
    yes: bool = option(False, "Allow installing system packages.")
    mirror: str = option("", "A URL or a folder to try first for downloads.")
    export: Optional[Path] = option(None, "Write the hashed lock that was installed to this file.")
    fresh: bool = option(False, "Build the environment anew from its lock, without your changes.")


def job(name: str) -> Callable[..., Any]:
    """`audit.cpu` is the function `cpu` in `tfrecipes.audit.jobs`."""
    folder, _, function = name.partition(".")
    found: Callable[..., Any] = getattr(
        importlib.import_module(f"tfrecipes.{folder}.jobs"), function
    )
    return found


def with_python_of_env(name: str, options: Mapping[str, Any], env: str) -> dict[str, Any]:
    """A virtualenv that is filled in place, such as Nox's, decides the Python."""
    fields = {item.name for item in dataclasses.fields(catalogue().recipe(name).options)}
    if env and "python" in fields:
        place = environments.location(env)
        if Prefix(place).exists and not environments.links_to_store(place):
            return {"python": Prefix(place).python_version, **options}
    return dict(options)


def fitting_plan(name: str, machine: Machine, options: Mapping[str, Any], step: str = "") -> Plan:
    """The plan, or a refusal that also says which recipe fits this machine instead."""
    recipes = catalogue()
    try:
        plan = recipes.plan(name, machine, options)
        problems = (plan.up_to(step) if step else plan).refusals()
    except Unsupported as error:
        problems = list(error.problems)
    if not problems:
        return plan
    best = recipes.best(machine)
    if best and best != name and not any(best in problem.fix for problem in problems):
        fix = f"{problems[-1].fix} What fits this machine: {best}."
        problems[-1] = Problem(problems[-1].cause, fix.strip())
    raise Unsupported.of(problems)


def run_recipe(
    name: str,
    options: Mapping[str, Any],
    flags: RunFlags,
    reporter: Reporter,
    *,
    step: str = "",
    machine: Machine | None = None,
    notes: Sequence[str] = (),
    bundle: Path | None = None,
) -> Result:
    """Run a recipe or one step of it, or with `--plan` or `--machine` print what would run."""
    machine = machine or machine_for(flags.machine)
    options = with_python_of_env(name, options, flags.env)
    if flags.env and not flags.machine and catalogue().extends(name, machine):
        options = continuing(catalogue().recipe(name).options, options, flags.env)
    plan = fitting_plan(name, machine, options, step)
    plan = replace(plan, notes=(*notes, *plan.notes))
    if flags.plan or flags.machine:
        return preview(name, plan, step, flags.env, here=not flags.machine)
    exported = flags.export and _exported(flags.export, plan.up_to(step) if step else plan, options)

    from tfrecipes.runtime.context import Execution, Settings
    from tfrecipes.runtime.executor import Request, execute
    from tfrecipes.runtime.home import new_log

    settings = Settings(flags.yes, flags.mirror, bundle, flags.fresh)
    run = Execution(machine, new_log(name), reporter, settings, job)
    execute(Request(name, plan, options, flags.env, step), run)
    if flags.export and exported:
        run.record["notes"] += write_output(flags.export, run.lock_files[exported].read_bytes())
        run.record["notes"].append(f"The lock is in {flags.export}.")
    return Result(run.record, _summary(run.record, plan, step))


def _exported(file: Path, plan: Plan, options: Mapping[str, Any]) -> Install:
    """The action whose lock `--export` writes, once it is known that `file` may be written."""
    installs = [a for a in plan.actions() if isinstance(a, Install) and a.lock and a.into == ENV]
    if len(installs) != 1:
        raise BadInput(
            "--export needs a plan that installs exactly one pip lock.", "Drop --export."
        )
    inputs = {getattr(value, "path", None) for value in options.values()}
    if file.is_dir() or any(path and Path(path).resolve() == file.resolve() for path in inputs):
        raise BadInput(f"--export would overwrite {file}.", "Name a new file.")
    check_output(file, "--export")
    return installs[0]


def _summary(record: Mapping[str, Any], plan: Plan, step: str) -> list[str]:
    lines = [f"Note: {note}" for note in record["notes"]]
    if record.get("wheel"):
        lines.append(f"Wheel: {record['wheel']}")
    if record.get("published"):
        prefix = Prefix(Path(record["prefix"]))
        activate = f"source {shlex.quote(str(prefix.path / 'bin' / 'activate'))}"
        if prefix.is_conda:  # It has no such script, and the user may have no conda.
            activate = f'export PATH={shlex.quote(str(prefix.path / "bin"))}:"$PATH"'
        return [
            *lines,
            f"TensorFlow {record['tensorflow']} works, on Python {prefix.python_version}.",
            f"  Use it:     {activate}",
            f"  Or run:     {shlex.quote(record['python'])}",
            f"  Go faster:  {program_name()} tune --env {shlex.quote(record['env'])}",
        ]
    if "published" in record:
        lines.append(f"Not yet proven or published. Its interpreter: {record['python']}")
    task = f"{record['recipe']}{'.' * bool(step)}{step}"
    idle = [each.summary for each in plan.own_steps if each.name == step and not each.actions]
    outcome = f"had nothing to do with these options: {idle[0]}" if idle else "is done"
    return [*lines, f"{task} {outcome}."]

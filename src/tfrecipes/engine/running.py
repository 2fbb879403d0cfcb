"""Planning or running one recipe."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Optional

from tfrecipes.engine.catalogue import catalogue
from tfrecipes.engine.execution import Execution, RunSettings
from tfrecipes.engine.executor import Request, execute
from tfrecipes.engine.extending import continuing
from tfrecipes.engine.preview import Preview, preview
from tfrecipes.engine.receipts import Receipt
from tfrecipes.envs import environments
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.user_changes import user_changes
from tfrecipes.machines.lookup import machine_for
from tfrecipes.model import (
    ENV,
    BadInput,
    Install,
    Machine,
    Plan,
    Problem,
    Step,
    Unsupported,
    option,
)
from tfrecipes.system.keeping import check_output, write_output
from tfrecipes.system.work_context import Reporter, WorkContext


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


@dataclass(frozen=True)
class Additions:
    """What a caller adds to a recipe's plan."""

    notes: tuple[str, ...] = ()
    #: These run last, and must pass before the environment is published.
    steps: tuple[Step, ...] = ()


NOTHING_MORE = Additions()
#: An exported lock ends with this and a list, if the user has changed the environment's packages.
_DIFFERENCES = "\n# The environment that this lock was exported from differs from it:\n"


@dataclass(frozen=True)
class Finished:
    """A run that succeeded."""

    request: Request
    receipt: Receipt


def with_python_of_env(name: str, options: Mapping[str, Any], env: str) -> dict[str, Any]:
    """Return the options, defaulting to the Python of a virtualenv filled in place, as Nox's is."""
    if env and "python" in catalogue().option_names(name):
        place = environments.location(env)
        if Prefix(place).exists and not environments.links_to_store(place):
            return {"python": Prefix(place).python_version, **options}
    return dict(options)


def fitting_plan(name: str, machine: Machine, options: Mapping[str, Any], step: str = "") -> Plan:
    """Return the plan, or raise `Unsupported` and name the recipe that fits this machine."""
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
    more: Additions = NOTHING_MORE,
    bundle_lock: Path | None = None,
) -> Preview | Finished:
    """Run a recipe or one step of it, or with `--plan` or `--machine` print what would run."""
    machine = machine or machine_for(flags.machine)
    if env := _project_env_to_extend(name, options, flags, machine):
        reporter.note(f"Adding to {env}, this project's environment. --env names another.")
        flags = replace(flags, env=env)
    options = with_python_of_env(name, options, flags.env)
    if flags.env and not flags.machine and catalogue().extends(name, machine):
        options = continuing(catalogue().recipe(name).options, options, flags.env)
    plan = fitting_plan(name, machine, options, step)
    plan = replace(plan, steps=(*plan.steps, *more.steps), notes=(*more.notes, *plan.notes))
    if flags.plan or flags.machine:
        return preview(name, plan, step, flags.env, here=not flags.machine)
    request = Request(name, plan, options, flags.env, step)
    exported = flags.export and _exported(flags.export, request.selected, options)
    ctx = WorkContext.for_task(name, reporter, flags.mirror)
    run = Execution(machine, ctx, RunSettings(flags.yes, bundle_lock, flags.fresh))
    execute(request, run)
    if flags.export and exported:
        prefix = Prefix(Path(run.receipt.prefix).resolve())
        run.receipt.notes += _export(run.lock_files[exported], prefix, flags.export)
    return Finished(request, run.receipt)


def _project_env_to_extend(
    name: str, options: Mapping[str, Any], flags: RunFlags, machine: Machine
) -> str:
    """Return the current project's environment, if the recipe is to add to it by default."""
    if flags.env or flags.machine or flags.fresh:
        return ""
    # Without the option `tf`, a recipe could not be told to keep the project's release.
    if "tf" not in catalogue().option_names(name) or not catalogue().extends(name, machine):
        return ""
    # These ask for another TensorFlow or other packages than the project was proven with.
    if options.keys() & {"tf", "python", "lock", "requirements", "base"}:
        return ""
    return environments.of_project()


def _export(lock: Path, prefix: Prefix, file: Path) -> list[str]:
    """Write the lock to `file`. It and the notes that are returned say how `prefix` differs."""
    # A lock that was exported before may describe the environment that it came from.
    text = lock.read_text("utf-8").partition(_DIFFERENCES)[0]
    differences = _package_differences(prefix)
    if not differences:
        return [*write_output(file, text.encode()), f"The lock is in {file}."]

    text += _DIFFERENCES + "".join(f"#   {each}\n" for each in differences)
    note = (
        f"The lock is in {file}, but it differs from what is installed: {'; '.join(differences)}. "
        "To lock your own packages too, list them in a file for --requirements."
    )
    return [*write_output(file, text.encode()), note]


def _package_differences(prefix: Prefix) -> list[str]:
    if not prefix.has_packages:  # The run stopped before the step that makes the environment.
        return []
    changes = user_changes(prefix)
    differences = []
    for name, version in changes.added.items():
        differences.append(f"{name}=={version} is installed, and is not in the lock")
    for name, (locked, version) in changes.changed.items():
        differences.append(f"{name}=={version} is installed, and the lock has {locked}")
    for name in changes.removed:
        differences.append(f"{name} is in the lock, and is not installed")
    return differences


def _exported(file: Path, plan: Plan, options: Mapping[str, Any]) -> Install:
    """Check that `file` may be written, and return the action whose lock `--export` writes."""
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

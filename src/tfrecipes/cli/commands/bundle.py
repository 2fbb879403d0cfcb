"""The `bundle` task."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from tfrecipes.cli.command import Result, command
from tfrecipes.cli.flags import changed, flags_of
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.engine.choosing import best_recipe, fitting_plan
from tfrecipes.engine.request import Request, RunFlags
from tfrecipes.knowledge.installs import InstallOptions
from tfrecipes.machines.lookup import machine_for
from tfrecipes.model import BadInput, option
from tfrecipes.system.work_context import Reporter


@dataclass(frozen=True)
class BundleOptions(InstallOptions):
    recipe: str = option(
        "", "The install recipe. Default: what `setup` would run.", positional=True
    )
    machine: str = option("", "The other machine: a built-in profile, or its `doctor --json`.")
    output: Optional[Path] = option(None, "The folder to make. Default: tfrecipes-bundle.")


@command("bundle", BundleOptions)
def bundle(options: BundleOptions, reporter: Reporter) -> Result:
    """Pack an install into one folder, for a machine with no network."""
    from tfrecipes.engine.bundles import make_bundle

    machine, requested = machine_for(options.machine), changed(InstallOptions, options)
    request = Request.of(machine, requested, RunFlags(), reporter)
    name = options.recipe or best_recipe(request)
    takes = {flag.name for flag in flags_of(catalogue().recipe(name).options)} - {"model", "data"}
    if refused := sorted(requested.keys() - takes):
        raise BadInput(
            f"A bundle of {name} takes no --{refused[0]}.",
            "Drop it. --model and --data go to the bundle's `install` script.",
        )
    output = options.output or Path("tfrecipes-bundle").resolve()
    plan = fitting_plan(name, request)
    manifest = make_bundle(name, plan, machine, output, reporter)
    size = sum(path.stat().st_size for path in output.rglob("*") if path.is_file())
    start = f"sh {output.name}/install"
    if machine.os == "windows":
        start = rf".\{output.name}\install.cmd"
    lines = [
        f"{output} holds {name} for {machine.os} on {machine.arch}: {size / 1e6:,.0f} MB.",
        f"Copy it to the other machine, and there run: {start}",
    ]
    data = {"recipe": name, "bundle": output, "options": manifest.options, "files": manifest.files}
    return Result(data, lines)

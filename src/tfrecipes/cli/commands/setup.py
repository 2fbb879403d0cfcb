"""The `setup` task."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Optional

from tfrecipes.cli.command import Result, command
from tfrecipes.cli.flags import changed
from tfrecipes.cli.recipe_output import present
from tfrecipes.engine.choosing import choose_recipe, run_or_use_cpu
from tfrecipes.engine.running import RunFlags
from tfrecipes.knowledge.installs import InstallOptions
from tfrecipes.machines.lookup import machine_for
from tfrecipes.model import BadInput, Machine, option
from tfrecipes.system.work_context import Reporter


@dataclass(frozen=True)
class SetupOptions(RunFlags, InstallOptions):
    gpu: bool = option(True, "Use the GPU if the machine has one that TensorFlow can drive.")
    bundle: Optional[Path] = option(None, "Install from this folder, made by `bundle`, offline.")
    project: Optional[Path] = option(
        None, "Choose and prove everything for the code in this folder."
    )
    date: str = option("", "The project's date, as 2020-05-31. Default: its last commit of code.")
    prove: str = option("", "A command that must pass in the project's folder, such as pytest.")
    force: bool = option(False, "Publish the environment even if the project's proof fails.")


@command("setup", SetupOptions)
def setup(options: SetupOptions, reporter: Reporter) -> Result:
    """Install and prove the best TensorFlow for a machine or a project."""
    machine = machine_for(options.machine)
    requested = changed(InstallOptions, options)
    if options.project:
        return _for_project(options.project, options, machine, reporter)
    if options.date or options.prove or options.force:
        raise BadInput("--date, --prove and --force are for a project.", "Add --project DIR.")
    if options.bundle:
        from tfrecipes.engine.bundles import install_bundle

        return present(install_bundle(options.bundle, requested, options, machine, reporter))
    name = choose_recipe(machine, requested, env=options.env, gpu=options.gpu)
    reporter.note(f"Recipe: {name}")
    return present(run_or_use_cpu(name, requested, options, reporter, machine))


def _for_project(
    folder: Path, options: SetupOptions, machine: Machine, reporter: Reporter
) -> Result:
    from tfrecipes.cli.project_output import present_project
    from tfrecipes.engine.project_setup import ProjectSetup
    from tfrecipes.projects.checking import parse_date
    from tfrecipes.projects.reading import read_project

    if options.bundle:
        raise BadInput("A bundle holds its own packages.", "Drop --bundle or --project.")
    dated = parse_date(options.date) if options.date else None
    project = read_project(folder)
    project = replace(project, dated=dated or project.dated)
    requested = changed(InstallOptions, options)
    work = ProjectSetup(
        project, requested, options, machine, reporter, options.prove, options.force, options.gpu
    )
    return present_project(*work.run())

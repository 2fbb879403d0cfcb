"""The `setup` task."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from tfrecipes.cli.command import Result, command
from tfrecipes.cli.flags import changed
from tfrecipes.cli.recipe_output import present
from tfrecipes.engine.choosing import choose_recipe, run_or_use_cpu
from tfrecipes.engine.running import RunFlags
from tfrecipes.knowledge.installs import InstallOptions
from tfrecipes.machines.lookup import machine_for
from tfrecipes.model import option
from tfrecipes.system.reporter import Reporter


@dataclass(frozen=True)
class SetupOptions(RunFlags, InstallOptions):
    gpu: bool = option(True, "Use the GPU if the machine has one that TensorFlow can drive.")
    bundle: Optional[Path] = option(None, "Install from this folder, made by `bundle`, offline.")


@command("setup", SetupOptions)
def setup(options: SetupOptions, reporter: Reporter) -> Result:
    """Install the best TensorFlow for this machine, and prove it."""
    machine = machine_for(options.machine)
    requested = changed(InstallOptions, options)
    if options.bundle:
        from tfrecipes.bundle.making import install_bundle

        return present(install_bundle(options.bundle, requested, options, machine, reporter))
    name = choose_recipe(machine, requested, env=options.env, gpu=options.gpu)
    reporter.note(f"Recipe: {name}")
    return present(run_or_use_cpu(name, requested, options, reporter, machine))

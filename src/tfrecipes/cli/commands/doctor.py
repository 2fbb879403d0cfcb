"""`doctor`: describe the machine, or check an environment and repair it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from tfrecipes.cli.command import Result, command
from tfrecipes.model import BadInput, option
from tfrecipes.system.work_context import Reporter


@dataclass(frozen=True)
class Options:
    env: str = option("", "The environment to check: a name, a virtualenv or a conda prefix.")
    fix: bool = option(
        False, "Make the smallest change that repairs it. Undo it if the proof fails."
    )
    machine: str = option("", "Advise for a built-in profile, or the output of `doctor --json`.")
    project: Optional[Path] = option(
        None, "Also check that this folder's imports resolve in --env."
    )


@command("doctor", Options, uses_home=True)
def doctor(options: Options, reporter: Reporter) -> Result:
    """Describe the machine, or check and repair an environment."""
    env = options.env
    if not env and (options.fix or options.project):
        from tfrecipes.envs import environments

        env = environments.of_project(options.project)
    if options.fix and not env:
        raise BadInput("--fix needs an environment to repair.", "Add --env PATH.")
    if options.fix and options.machine:
        raise BadInput(
            "A repair can be proven only on this machine.", "Leave out --fix or --machine."
        )
    if options.project and (options.machine or not env):
        raise BadInput(
            "--project is checked in an environment on this machine.",
            "Add --env NAME, and leave out --machine.",
        )
    if env:
        from tfrecipes.cli.environment_report import environment_report

        result = environment_report(env, options.machine, options.fix, reporter)
        if options.project:
            from tfrecipes.cli.project_output import with_project

            return with_project(result, env, options.project, reporter)
        return result
    from tfrecipes.cli.machine_report import machine_report

    return machine_report(options.machine)

"""`audit`: whether binaries will run, told without running them."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Optional

from tfrecipes.cli.command import Result, command
from tfrecipes.model import BadInput, option
from tfrecipes.system.reporter import Reporter
from tfrecipes.system.work_context import WorkContext

if TYPE_CHECKING:
    from tfrecipes.audit.report import Report
    from tfrecipes.audit.trees import Tree

_SHOWN = 8


@dataclass(frozen=True)
class Options:
    wheel: Optional[Path] = option(None, "The wheel to read.", positional=True)
    env: str = option("", "Read this environment instead: a name, a virtualenv or a conda prefix.")
    plugin: Optional[Path] = option(None, "A tensorflow-metal wheel: will it load into that?")
    cpu: str = option("", "A CPU's name, such as westmere: can it run that? Default: this one.")
    machine: str = option("", "Judge for this machine's CPU or macOS: a profile or a file.")


@command("audit", Options)
def audit(options: Options, reporter: Reporter) -> Result:
    """Say whether a Metal plugin will load, or whether a CPU can run a wheel, by reading them."""
    from tfrecipes.audit import metal
    from tfrecipes.audit.trees import Installed, Wheel

    if options.wheel and options.env:
        raise BadInput("Both a wheel and --env were given.", "Name one of them.")
    if options.plugin and options.cpu:
        raise BadInput(
            "--plugin reads Mac binaries and --cpu reads Linux ones.", "Give one of them."
        )
    tree: Tree
    plugin: Tree | None = Wheel(options.plugin) if options.plugin else None
    if options.wheel:
        tree = Wheel(options.wheel)
    else:
        from tfrecipes.envs import environments

        prefix = environments.find(options.env)
        tree = Installed(prefix)
        if not plugin and not options.cpu and metal.has_plugin(prefix):
            plugin = tree

    with reporter.step("audit", f"Read {tree.label}"):
        if plugin or (not options.cpu and metal.holds_mac_tensorflow(tree)):
            report = metal.audit(tree, plugin, _macos(options.machine))
        else:
            report = _audit_cpu(tree, options, reporter)
    return Result(report.as_json(), _lines(report), report.ok)


def _macos(name: str) -> str:
    """The macOS to judge for: the named machine's, or this one's if it is a Mac."""
    from tfrecipes.machines.lookup import machine_for

    machine = machine_for(name)
    if name and machine.os != "macos":
        raise BadInput(f"{name} is not a Mac.", "Name a Mac, or leave --machine out.")
    return machine.os_version if machine.os == "macos" else ""


def _audit_cpu(tree: Tree, options: Options, reporter: Reporter) -> Report:
    from tfrecipes.audit import cpu
    from tfrecipes.machines.lookup import machine_for

    if options.cpu and options.cpu.strip().lower() != "native":
        return cpu.audit(tree, options.cpu, ctx=WorkContext(reporter=reporter))
    machine = machine_for(options.machine)
    if machine.arch != "x86_64":
        raise BadInput(
            f"{tree.label} holds no Mac TensorFlow, and this {machine.arch} CPU runs no x86 code.",
            "Name the x86_64 CPU that will run it with --cpu NAME.",
        )
    return cpu.audit(tree, machine.cpu, machine.cpu_features, ctx=WorkContext(reporter=reporter))


def _lines(report: Report) -> list[str]:
    lines = [report.summary, *(f"  {problem.cause}" for problem in report.problems[:_SHOWN])]
    if len(report.problems) > _SHOWN:
        lines.append(f"  And {len(report.problems) - _SHOWN} more, which --json lists.")
    fixes = dict.fromkeys(f"  fix: {problem.fix}" for problem in report.problems)
    return [*lines, *report.notes, *fixes]

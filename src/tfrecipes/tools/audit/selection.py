"""Chooses the audit that suits what the user named: the Metal audit or the CPU audit."""

from __future__ import annotations

from pathlib import Path

from tfrecipes.envs import environments
from tfrecipes.machines.lookup import machine_for
from tfrecipes.model import BadInput
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tools.audit import cpu as cpu_audit
from tfrecipes.tools.audit import metal
from tfrecipes.tools.audit.binaries import InstalledTree, Tree, WheelTree
from tfrecipes.tools.audit.report import AuditReport


def run_audit(
    *, wheel: Path | None, env: str, plugin: Path | None, cpu: str, machine: str, ctx: WorkContext
) -> AuditReport:
    """Audit the wheel, or else the environment. An empty `machine` means this one."""
    tree: Tree
    plugin_tree: Tree | None = WheelTree(plugin) if plugin else None
    if wheel:
        tree = WheelTree(wheel)
    else:
        prefix = environments.find(env, ctx.reporter)
        tree = InstalledTree(prefix)
        if not plugin and not cpu and metal.has_plugin(prefix):
            plugin_tree = tree

    with ctx.reporter.step("audit", f"Read {tree.label}"):
        if plugin_tree or (not cpu and metal.has_mac_tensorflow(tree)):
            return metal.audit(tree, plugin_tree, _macos(machine))
        if cpu and cpu.strip().lower() != "native":
            return cpu_audit.audit(tree, cpu, ctx=ctx)
        target = machine_for(machine)
        if target.arch != "x86_64":
            raise BadInput(
                f"{tree.label} contains no Mac TensorFlow, "
                f"and this {target.arch} CPU runs no x86 code.",
                "Name the x86_64 CPU that will run it with --cpu NAME.",
            )
        return cpu_audit.audit(tree, target.cpu, target.cpu_features, ctx=ctx)


def _macos(name: str) -> str:
    """Return the macOS version of the named machine, or of this one if it is a Mac."""
    machine = machine_for(name)
    if name and machine.os != "macos":
        raise BadInput(f"{name} is not a Mac.", "Name a Mac, or leave --machine out.")
    return machine.os_version if machine.os == "macos" else ""

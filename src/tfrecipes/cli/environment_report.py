"""`doctor` for an environment: hands it the other jobs, and words what it found."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from tfrecipes.cli.command import Result, program_name
from tfrecipes.cli.findings import finding_lines
from tfrecipes.diagnose import diagnose_text
from tfrecipes.doctor.examination import Clinic, Examination
from tfrecipes.doctor.repair import Outcome, attend
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.envs import environments
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.machines.lookup import machine_for, machine_json
from tfrecipes.model import BadInput, Machine, Unsupported
from tfrecipes.smoke import proof as smoke
from tfrecipes.system.home import new_log
from tfrecipes.system.reporter import Reporter
from tfrecipes.system.work_context import WorkContext

if TYPE_CHECKING:
    from tfrecipes.audit.report import Report


def environment_report(env: str, machine_name: str, fix: bool, reporter: Reporter) -> Result:
    prefix = environments.find(env)
    machine = machine_for(machine_name)
    clinic = Clinic(
        machine,
        WorkContext(log=new_log("doctor"), reporter=reporter),
        audit_cpu=partial(_audit_cpu, machine, reporter),
        audit_metal=partial(_audit_metal, machine),
        diagnose=partial(diagnose_text, machine=machine),
        is_here=not machine_name,
    )
    outcome = attend(prefix, clinic, fix=fix)
    now = outcome.after if outcome.after and outcome.fixed else outcome.before
    undone = None if outcome.fixed else outcome.after
    inventory = now.inventory
    recommended = catalogue().best(machine)
    mended = [finding for finding in outcome.before.findings if finding not in now.findings]
    data = {
        "machine": machine_json(machine),
        "recommended": recommended,
        "findings": [finding.as_json() for finding in now.findings],
        "env": str(prefix.path),
        "python": str(prefix.python),
        "tensorflow": inventory.tensorflow.version if inventory and inventory.tensorflows else None,
        "smoke": now.smoke,
        "change": outcome.change.as_json() if outcome.change else None,
        "fixed": outcome.fixed,
        "mended": [finding.as_json() for finding in mended],
        "restored": bool(undone),
        "after_change": [finding.as_json() for finding in undone.findings] if undone else None,
        "kept": str(outcome.kept) if outcome.kept else None,
        "log": str(clinic.ctx.log),
    }
    lines = [*finding_lines(outcome.before.findings), ""] if outcome.before.findings else []
    return Result(data, lines + _verdict(outcome, now, prefix, recommended), ok=now.ok)


def _verdict(
    outcome: Outcome, now: Examination, prefix: Prefix, recommended: str | None
) -> list[str]:
    change = outcome.change
    moves = [f"  {part}" for part in change.parts] if change else []
    if now.ok:
        proof = smoke.summary(now.smoke) if now.smoke else "The smoke test needs that machine."
        if not outcome.fixed:
            return [f"Nothing in {prefix.name} needs mending. {proof}"]
        kept = [f"The local builds that this replaced are in {outcome.kept}"] * bool(outcome.kept)
        return [f"Mended {prefix.name}:", *moves, *kept, proof]
    fresh = [f"`{program_name()} {recommended}` makes a new environment."] * bool(recommended)
    if not change:
        return ["No change of packages is known to mend it.", *fresh]
    if outcome.after:
        still = finding_lines([f for f in outcome.after.findings if f.severity == "error"])
        return ["This did not mend it, and was undone:", *moves, "", *still, "", *fresh]
    lines = ["The smallest change that should mend it:", *moves]
    if change.command:
        lines.append(f"  {change.command}")
    if change.obstacle:
        return [*lines, f"--fix cannot make it: {change.obstacle}"]
    again = f"{program_name()} doctor --env {shlex.quote(prefix.name)} --fix"
    return [*lines, f"To make it, prove it, and undo it if the proof fails: {again}"]


def _audit_cpu(
    machine: Machine, reporter: Reporter, prefix: Prefix
) -> list[tuple[str, str]] | None:
    from tfrecipes.audit.cpu import audit_environment

    features = machine.cpu_features
    return _problems(
        lambda: audit_environment(prefix, machine.cpu, features, ctx=WorkContext(reporter))
    )


def _audit_metal(machine: Machine, prefix: Prefix) -> list[tuple[str, str]] | None:
    from tfrecipes.audit.metal import audit_environment

    macos = machine.os_version if machine.os == "macos" else ""
    return _problems(lambda: audit_environment(prefix, macos))


def _problems(audit: Callable[[], Report]) -> list[tuple[str, str]] | None:
    try:
        return [(problem.kind, problem.cause) for problem in audit().problems]
    except (BadInput, Unsupported):
        return None

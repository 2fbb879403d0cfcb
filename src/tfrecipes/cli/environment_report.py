"""The output of `doctor` for an environment."""

from __future__ import annotations

from tfrecipes.cli.command import Result
from tfrecipes.cli.findings import finding_lines
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.envs import environments
from tfrecipes.machines.lookup import machine_for, machine_json
from tfrecipes.smoke import proof as smoke
from tfrecipes.system.shells import shell
from tfrecipes.system.work_context import Reporter, WorkContext
from tfrecipes.tools.doctor.repair import Repair, check_and_repair


def environment_report(env: str, machine_name: str, fix: bool, reporter: Reporter) -> Result:
    prefix = environments.find(env)
    machine = machine_for(machine_name)
    ctx = WorkContext.for_task("doctor", reporter)
    repair = check_and_repair(prefix, machine, ctx, fix=fix, is_here=not machine_name)
    recommended = catalogue().best(machine)
    data = {
        "machine": machine_json(machine),
        "recommended": recommended,
        "env": str(prefix.path),
        "python": str(prefix.python),
        **repair.as_json(),
        "log": str(ctx.log),
    }
    lines = [*finding_lines(repair.before.findings), ""] if repair.before.findings else []
    if repair.current.ok:
        return Result(data, lines + _success(repair, prefix.name))
    return Result(data, lines + _advice(repair, prefix.name, recommended), ok=False)


def _success(repair: Repair, name: str) -> list[str]:
    result = repair.current.smoke
    proof = smoke.summary(result) if result else "The smoke test needs that machine."
    if not repair.fixed:
        return [f"Nothing in {name} needs repair. {proof}"]
    lines = [f"Repaired {name}:", *_parts(repair)]
    if repair.kept:
        lines.append(f"The local builds that this replaced are in {repair.kept}")
    return [*lines, proof]


def _advice(repair: Repair, name: str, recommended: str | None) -> list[str]:
    """Say what to do about an environment that is still broken."""
    change = repair.change
    unfixable = repair.before.unfixable
    otherwise = []
    if (repair.after or repair.before).has_external_cause:
        otherwise = ["The cause is outside the environment. Fix it, then run this command again."]
    elif recommended:
        otherwise = [f"`tfrecipes {recommended}` makes a new environment."]
    if not change:
        return ["No change of packages is known to fix this.", *otherwise]
    if repair.after:
        lines = ["This change did not fix it, and was undone:", *_parts(repair)]
        return [*lines, "", *finding_lines(repair.after.errors), "", *otherwise]
    lines = _parts(repair)
    if change.command:
        lines.append(f"  {change.command}")
    if unfixable:
        remaining = f"No change of packages can fix {' or '.join(unfixable)}."
        return [f"{remaining} This one addresses only the other errors:", *lines, *otherwise]
    lines.insert(0, "The smallest change that should fix it:")
    if change.obstacle:
        return [*lines, f"--fix cannot make it: {change.obstacle}"]
    again = f"tfrecipes doctor --env {shell.quote(name)} --fix"
    return [*lines, f"To make it, prove it, and undo it if the proof fails: {again}"]


def _parts(repair: Repair) -> list[str]:
    return [f"  {part}" for part in repair.change.parts] if repair.change else []

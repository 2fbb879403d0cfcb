"""`doctor` for a machine: what it is, the recipe to run, and why the others do not fit."""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path

from tfrecipes.cli.command import Result, table
from tfrecipes.cli.findings import finding_lines
from tfrecipes.doctor.machine import check_machine, describe
from tfrecipes.engine.catalogue import Catalogue, catalogue
from tfrecipes.machines.detect_tools import detect_tools
from tfrecipes.machines.lookup import machine_for, machine_json
from tfrecipes.model import Machine, Problem
from tfrecipes.model.findings import Finding
from tfrecipes.smoke.plugins import stray_plugin


def machine_report(name_or_file: str) -> Result:
    """Report on this machine, or on the one that `--machine` names.

    The result is `ok` whatever was found, so that a script can save the report of any machine.
    """
    machine = machine_for(name_or_file)
    if not name_or_file:
        machine = replace(machine, tools=detect_tools(machine.os))
    recipes = catalogue()
    refusals = {name: recipes.refusals(name, machine) for name in recipes.recipes}
    recommended = recipes.best(machine) or _last_resort(recipes, machine, refusals)
    findings = check_machine(machine)
    if not name_or_file:
        strays = (stray_plugin(Path(python.path)) for python in machine.pythons)
        findings += dict.fromkeys(filter(None, strays))
    if not recommended and not any(finding.severity == "error" for finding in findings):
        cause = "No recipe can make an environment on this machine as it is."
        fix = "Each recipe's refusal says what would make it fit."
        findings.insert(0, Finding("no-recipe", "error", cause, fix))

    data = {
        "machine": machine_json(machine),
        "recommended": recommended,
        "findings": [finding.as_json() for finding in findings],
        "recipes": [
            {"name": name, "fits": not problems, "problems": list(map(asdict, problems))}
            for name, problems in refusals.items()
        ],
    }
    first, *rows = describe(machine)
    text = table(first, rows)
    if findings:
        text += ["", *finding_lines(findings)]
    if recommended:
        summary = recipes.recipes[recommended].summary
        text += ["", f"Recommended: tfrecipes {recommended}", f"  {summary}"]
        text += [f"  {note}" for note in recipes.plan(recommended, machine).notes]
    others = [
        (name, problems[0].cause if problems else "Fits too.")
        for name, problems in sorted(refusals.items(), key=lambda item: bool(item[1]))
        if name != recommended
    ]
    return Result(data, [*text, "", *table(("Other recipes", ""), others)])


def _last_resort(
    recipes: Catalogue, machine: Machine, refusals: dict[str, list[Problem]]
) -> str | None:
    """A fitting recipe that makes an environment, though `setup` would not start it: a build."""
    fitting = (name for name, problems in refusals.items() if not problems)
    return next((name for name in fitting if recipes.plan(name, machine).makes_environment), None)

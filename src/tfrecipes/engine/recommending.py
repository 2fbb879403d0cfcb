"""Which recipe suits a machine, why the others do not, and what would stop TensorFlow there."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tfrecipes.engine.catalogue import catalogue
from tfrecipes.machines.detect_tools import detect_tools
from tfrecipes.machines.lookup import machine_for, machine_json
from tfrecipes.model import Machine, Problem
from tfrecipes.smoke.proof import stray_plugin
from tfrecipes.tools.doctor.machine import check_machine


@dataclass(frozen=True)
class Recommendation:
    machine: Machine
    #: None if no recipe can make an environment there.
    recipe: str | None
    findings: list[Problem]
    #: Why each recipe refuses the machine. The list is empty for one that fits.
    refusals: dict[str, list[Problem]]

    def as_json(self) -> dict[str, Any]:
        recipes = []
        for name, problems in self.refusals.items():
            reasons = [problem.as_json() for problem in problems]
            recipes.append({"name": name, "fits": not problems, "problems": reasons})
        return {
            "machine": machine_json(self.machine),
            "recommended": self.recipe,
            "findings": [problem.as_finding() for problem in self.findings],
            "recipes": recipes,
        }


def recommend(name_or_file: str) -> Recommendation:
    """Recommend a recipe for a profile, a machine file or, if the name is empty, this machine."""
    is_here = not name_or_file
    machine = machine_for(name_or_file)
    if is_here:
        machine = replace(machine, tools=detect_tools(machine.os))
    findings = check_machine(machine)
    if is_here:
        for python in machine.pythons:
            stray = stray_plugin(Path(python.path))
            if stray and stray not in findings:
                findings.append(stray)

    recipes = catalogue()
    refusals = {name: recipes.refusals(name, machine) for name in recipes.recipes}
    recipe = recipes.best(machine)
    if not recipe:
        # `setup` never starts a build, but one is worth recommending when no install fits.
        for name, problems in refusals.items():
            if not problems and recipes.plan(name, machine).makes_environment:
                recipe = name
                break
    if not recipe and not any(problem.severity == "error" for problem in findings):
        cause = "No recipe can make an environment on this machine as it is."
        fix = "Each recipe's refusal says what would make it fit."
        findings.insert(0, Problem(cause, fix, kind="no-recipe"))
    return Recommendation(machine, recipe or None, findings, refusals)

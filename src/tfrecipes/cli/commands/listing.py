"""The `list` and `envs` tasks."""

from __future__ import annotations

import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tfrecipes.cli.command import Result, command, table
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.envs import environments, project_link
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.records import Record
from tfrecipes.machines.lookup import machine_for
from tfrecipes.model import NoOptions, option
from tfrecipes.system import native
from tfrecipes.system.shells import shell
from tfrecipes.system.work_context import Reporter


@dataclass(frozen=True)
class ListOptions:
    machine: str = option("", "Say what fits a built-in profile, or the output of `doctor --json`.")
    locks: bool = option(False, "List each shipped lock too.")


@command("list", ListOptions)
def list_recipes(options: ListOptions, reporter: Reporter) -> Result:
    """List the recipes, how far each is proven, and which fit here."""
    recipes = catalogue()
    machine = machine_for(options.machine)
    entries = []
    rows = []
    for name, recipe in recipes.recipes.items():
        refusals = recipes.refusals(name, machine)
        locks = [{"row": lock.row, "evidence": lock.evidence.value} for lock in recipe.locks]
        entries.append(
            {
                "name": name,
                "summary": recipe.summary,
                "evidence": recipe.evidence.value,
                "fits": not refusals,
                "refusals": [problem.as_json() for problem in refusals],
                "locks": locks,
                "folder": str(recipes.folders[name]),
            }
        )
        levels = Counter(lock["evidence"] for lock in locks)
        counts = ", ".join(f"{count} {level}" for level, count in levels.items())
        fits = "no" if refusals else "yes"
        rows.append([name, recipe.evidence.value, counts or "-", fits, recipe.summary])
        if options.locks:
            rows += [[f"  {lock['row']}", lock["evidence"], "", "", ""] for lock in locks]
    rows += [[name, "broken", "-", "no", problem.cause] for name, problem in recipes.broken.items()]
    broken = [{"name": name, **problem.as_json()} for name, problem in recipes.broken.items()]
    lines = table(["Recipe", "Evidence", "Locks", "Fits", "What it does"], rows)
    return Result({"recipes": entries, "broken": broken}, lines)


@command("envs", NoOptions)
def list_environments(options: NoOptions, reporter: Reporter) -> Result:
    """List the environments. Outside a project, tasks use the first."""
    entries = []
    rows = []
    repairs = []
    replaced = environments.replaced()
    for prefix in (*environments.published(), *replaced):
        record = Record.read(prefix.path)
        if prefix in replaced:
            place = prefix.path
            state = "replaced"
        else:
            place = environments.location(prefix.name)
            state = _state(prefix, place)
        if state in ("moved", "no Python"):
            repairs.append(environments.rebuild_command(prefix))
        proven = time.strftime("%Y-%m-%d %H:%M", time.localtime(record.proven))
        entry = {
            "name": prefix.name,
            "state": state,
            "tensorflow": record.tensorflow or None,
            "python_version": prefix.python_version if prefix.has_packages else None,
            "recipe": record.recipe or None,
            "proven": proven if record.proven else None,
            "python": str(Prefix(native.reached_by(place)).python),
        }
        project = project_link.project_of(prefix.path)
        entries.append({**entry, "prefix": str(prefix.path), "project": project})
        rows.append([value or "?" for value in entry.values()])
    headings = ["Name", "State", "TensorFlow", "Python", "Recipe", "Proven", "Interpreter"]
    lines = table(headings, rows) if rows else ["There are none yet. `tfrecipes setup` makes one."]
    repair = shell.chain(repairs) or None
    if repair:
        lines += ["", "To repair those that cannot run, with your packages and settings:", repair]
    return Result({"environments": entries, "repair": repair}, lines)


def _state(prefix: Prefix, place: Path) -> str:
    if environments.was_moved(place):
        return "moved"
    if not prefix.exists:
        return "no Python"
    return "in use"

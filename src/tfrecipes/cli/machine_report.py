"""`doctor` for a machine: what it is, the recipe to run, and why the others do not fit."""

from __future__ import annotations

from tfrecipes.cli.command import Result, table
from tfrecipes.cli.findings import finding_lines
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.engine.recommending import recommend
from tfrecipes.tools.doctor.machine import describe


def machine_report(name_or_file: str) -> Result:
    """Report on this machine, or on the one that `--machine` names.

    The result is `ok` whatever was found, so that a script can save the report of any machine.
    """
    advice = recommend(name_or_file)
    recipes = catalogue()
    machine = advice.machine
    recommended = advice.recipe
    first, *rows = describe(machine)
    text = table(first, rows)
    if advice.findings:
        text += ["", *finding_lines(advice.findings)]
    if recommended:
        summary = recipes.recipes[recommended].summary
        text += ["", f"Recommended: tfrecipes {recommended}", f"  {summary}"]
        text += [f"  {note}" for note in recipes.plan(recommended, machine).notes]
    fitting = []
    refusing = []
    for name, problems in advice.refusals.items():
        if name == recommended:
            continue
        if problems:
            refusing.append((name, problems[0].cause))
        else:
            fitting.append((name, "Fits too."))
    text += ["", *table(("Other recipes", ""), fitting + refusing)]
    return Result(advice.as_json(), text)

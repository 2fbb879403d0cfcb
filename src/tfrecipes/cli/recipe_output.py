"""What the user sees of a recipe's plan, or of its run."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path

from tfrecipes.cli.command import Result
from tfrecipes.engine.pipeline import Finished
from tfrecipes.engine.preview import Preview
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.system import native
from tfrecipes.system.shells import shell


def present(outcome: Preview | Finished) -> Result:
    if isinstance(outcome, Preview):
        return Result({**asdict(outcome), "python": None, "tensorflow": None}, _plan(outcome))
    return Result(outcome.receipt.as_json(), _summary(outcome))


def _plan(plan: Preview) -> list[str]:
    lines = [f"Plan of {plan.recipe}" + (f" for the environment {plan.env}" if plan.env else "")]
    for step in plan.steps:
        lines += ["", f"{plan.recipe}.{step.name}: {step.summary}"]
        lines += [f"    {line}" for line in step.commands or ["nothing to do with these options"]]
    if plan.notes:
        lines += ["", *(f"Note: {note}" for note in plan.notes)]
    return lines


def _summary(run: Finished) -> list[str]:
    receipt = run.receipt
    step = run.choice.step
    lines = [f"Note: {note}" for note in receipt.notes]
    if receipt.wheel:
        lines.append(f"Wheel: {receipt.wheel}")
    if receipt.published:
        prefix = Prefix(Path(receipt.prefix))
        return [
            *lines,
            f"TensorFlow {receipt.tensorflow} works, on Python {prefix.python_version}.",
            f"  Use it:     {activation(prefix)}",
            f"  Or run:     {shell.join([str(receipt.python)])}",
            f"  Go faster:  tfrecipes exec --env {shell.quote(receipt.env)} --fast -- train.py",
        ]
    if receipt.published is not None:
        lines.append(f"Not yet proven or published. Its interpreter: {receipt.python}")
    task = f"{receipt.recipe}.{step}" if step else receipt.recipe
    for each in run.choice.plan.own_steps:
        if each.name == step and not each.actions:
            return [*lines, f"{task} had nothing to do with these options: {each.summary}."]
    return [*lines, f"{task} is done."]


def activation(prefix: Prefix) -> str:
    # A conda prefix has no script for it, and the user may have no conda.
    folders = native.program_folders(prefix.path)
    return shell.activation(folders, has_script=not prefix.is_conda)

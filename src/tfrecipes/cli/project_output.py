"""What the user sees of `setup --project`, and of a project's check by `doctor`."""

from __future__ import annotations

from pathlib import Path

from tfrecipes.cli.command import Result
from tfrecipes.cli.recipe_output import present
from tfrecipes.engine.pipeline import Finished
from tfrecipes.engine.preview import Preview
from tfrecipes.envs import environments
from tfrecipes.projects import checking, proof
from tfrecipes.projects.reading import read_project
from tfrecipes.projects.report import Report
from tfrecipes.projects.verdict import Verdict
from tfrecipes.system.work_context import Reporter, WorkContext


def present_project(outcome: Preview | Finished, report: Report) -> Result:
    if isinstance(outcome, Preview):
        plan = present(outcome)
        return Result({**plan.data, "project": report.as_json()}, [*report.lines(), "", *plan.text])
    name, receipt = report.project.folder.name, outcome.receipt
    made = f"TensorFlow {receipt.tensorflow}"
    if receipt.project["proven"]:
        return present(outcome, f"{name} works with {made}")
    return present(outcome, f"Not all of {name} is proven (see the notes). It has {made}")


def with_project(result: Result, env: str, folder: Path, reporter: Reporter) -> Result:
    """Add to `doctor`'s result whether the project's imports and names resolve there."""
    project, prefix = read_project(folder), environments.find(env)
    uses = (*project.code.imports, *project.code.names)
    ctx = WorkContext.for_task("doctor", reporter)
    with reporter.step("project", "Check the project's imports and TensorFlow names"):
        verdict = Verdict(project, proof.unresolved(prefix.python, project.folder, uses, ctx))
    lines = [f"Note: {note}" for note in checking.reading_notes(project)]
    for problem in verdict.problems():
        lines += [f"error: {problem.cause}", *([f"  fix: {problem.fix}"] if problem.fix else [])]
    lines += [f"Note: {note}" for note in verdict.auxiliary_notes()]
    if verdict.is_proven:
        lines.append(f"All {len(uses)} imports and TensorFlow names of {project.folder} resolve.")
    elif verdict.blocking:
        lines.append("`tfrecipes setup --project DIR` makes an environment that suits it.")
    data = {**result.data, "project": {"folder": str(project.folder), **verdict.as_json()}}
    return Result(data, [*result.text, "", *lines], ok=result.ok and not verdict.blocking)

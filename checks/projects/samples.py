"""The sample projects, each of which has a known right result."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date as Day
from pathlib import Path
from typing import Any, Optional

from packaging.requirements import Requirement

from checks.projects.trial import DATA, Failed, Trial, describe, installed
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.system import process, surroundings

_RUN_NOTEBOOK = """
import json, sys
for cell in json.load(open(sys.argv[1]))["cells"]:
    exec("".join(cell["source"]))
"""


@dataclass(frozen=True)
class Sample:
    """An entry of samples.toml, which explains the fields."""

    kind: str
    date: Day
    packages: tuple[str, ...] = ()
    readme_date: Optional[Day] = None
    python: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()
    planned: tuple[str, ...] = ()
    mentions: tuple[str, ...] = ()
    fails_first: str = ""
    proof: str = "train.py"
    verdict_seconds: int = 0
    absent: tuple[str, ...] = ()
    notes: tuple[tuple[str, ...], ...] = ()
    side: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()
    unproven: bool = False
    program: str = ""


def revive_sample(sample: Sample, trial: Trial) -> str:
    """Set the sample up with no pin, run its proof, and compare with the right result."""
    shutil.copytree(DATA / "samples" / trial.name, trial.project, copy_function=shutil.copyfile)
    for name in sample.folders:
        (trial.project / name).mkdir()
    _commit(trial, sample.date)
    if sample.readme_date:
        (trial.project / "README.md").write_text("A small experiment.\n", encoding="utf-8")
        _commit(trial, sample.readme_date)

    if sample.program:
        return _refuse_without(sample.program, trial)

    plan, _ = trial.setup("--plan")
    receipt, seconds = trial.setup()
    prefix = Prefix(Path(receipt["prefix"]))
    if not sample.unproven:
        runner = ["-c", _RUN_NOTEBOOK] if sample.proof.endswith(".ipynb") else []
        trial.run(prefix, [str(prefix.python), *runner, sample.proof])

    result = describe(prefix)
    faults = [
        *_wrong_result(sample, receipt, prefix),
        *wrong_verdict(sample, receipt),
        *_wrong_plan(sample, plan, prefix),
    ]
    if sample.verdict_seconds:
        verdict = _seconds_to_verdict(receipt, seconds)
        result += f", verdict in {verdict:.0f} s"
        if verdict >= sample.verdict_seconds:
            faults.append(f"the limit is {sample.verdict_seconds} s")
    if faults:
        raise Failed(f"{result}: {'; '.join(faults)}")
    return result


def _refuse_without(program: str, trial: Trial) -> str:
    path = path_without(program, trial.scratch / "path")
    refusal, _ = trial.setup(status=1, path=path)
    if not _names(refusal["problems"], program):
        raise Failed(f"no problem names {program}")
    if "project" not in refusal:
        raise Failed("the refusal has no report on the project")
    if tried := refusal["project"]["tried"]:
        raise Failed(f"it first tried {tried}")
    return f"refused for want of {program}"


def path_without(program: str, scratch: Path) -> str:
    """Return a PATH with every program but one. Its folders give way to folders of links."""
    folders = []
    for number, folder in enumerate(map(Path, os.get_exec_path())):
        if not (folder / program).exists():
            folders.append(folder)
            continue
        links = scratch / str(number)
        links.mkdir(parents=True)
        for file in folder.iterdir():
            if file.name != program:
                (links / file.name).symlink_to(file.absolute())
        folders.append(links)
    return os.pathsep.join(map(str, folders))


def _commit(trial: Trial, day: Day) -> None:
    variables = {
        **surroundings.without("GIT_"),
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
    }
    for role in ("AUTHOR", "COMMITTER"):
        variables[f"GIT_{role}_NAME"] = "Sample"
        variables[f"GIT_{role}_EMAIL"] = "sample@example.invalid"
        variables[f"GIT_{role}_DATE"] = f"{day}T12:00:00Z"
    for words in (["init"], ["add", "."], ["commit", "--message", f"Work of {day}"]):
        process.run(["git", *words], env=variables, cwd=trial.project, log=trial.log)


def _wrong_result(sample: Sample, receipt: dict[str, Any], prefix: Prefix) -> Iterator[str]:
    versions, project = installed(prefix), receipt["project"]
    if sample.python and prefix.python_version not in sample.python:
        yield f"Python should be {' or '.join(sample.python)}"
    for wanted in map(Requirement, sample.packages):
        if wanted.name not in versions or versions[wanted.name] not in wanted.specifier:
            yield f"{wanted} is right, but it is {versions.get(wanted.name, 'missing')}"
    for name in sample.absent:
        if name in versions:
            yield f"{name} should not be installed"
    if str(sample.date) not in str(project["date"]):
        yield f"the date is {project['date']}, not {sample.date}"
    if len(project["tried"]) != bool(sample.fails_first):
        yield f"it first tried {project['tried']}"
    for name in sample.changes:
        if not _names(project["changes"], name):
            yield f"no change names {name}"
    for word in sample.mentions:
        if not _names([receipt["notes"], project["reasons"], project["changes"]], word):
            yield f"nothing mentions {word}"


def wrong_verdict(sample: Sample, receipt: dict[str, Any]) -> Iterator[str]:
    project = receipt["project"]
    files = {file["path"]: file for file in project["files"]}
    proof = files.get(sample.proof, {})
    if proof.get("role") != "main":
        yield f"{sample.proof} should be a main file"
    if sample.unproven and project["proven"]:
        yield "it should not count as proven"
    if not sample.unproven and not proof.get("ready"):
        yield f"{sample.proof} should be ready"
    for path in sample.side:
        if files.get(path, {}).get("role") != "side":
            yield f"{path} should be a side file"
    notes = [str(note) for note in (*receipt["notes"], *project["notes"])]
    for words in sample.notes:
        if not any(all(word in note for word in words) for note in notes):
            yield f"no note names {' and '.join(words)}"


def _wrong_plan(sample: Sample, plan: dict[str, Any], prefix: Prefix) -> Iterator[str]:
    summaries = [step["summary"] for step in plan["steps"]]
    for choice in (sample.fails_first or describe(prefix)).split(", "):
        if not _names(summaries, choice):
            yield f"the plan does not choose {choice}"
    for name in sample.planned:
        if not _names(plan["project"]["changes"], name):
            yield f"the plan does not move {name}"


def _names(part: object, name: str) -> bool:
    """Return whether this part of the JSON holds `name` as a word of its own."""
    text = json.dumps(part, ensure_ascii=False).replace("_", "-")
    return bool(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text, re.IGNORECASE))


def _seconds_to_verdict(receipt: dict[str, Any], seconds: float) -> float:
    """Return an upper bound: the whole run, less the steps that follow the install."""
    steps = receipt["steps"]
    install = [step["name"] for step in steps].index("install")
    return seconds - sum(float(step["seconds"]) for step in steps[install + 1 :])

"""TensorFlow or a package is absent, hidden by another file, or a mixture of two installs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from tfrecipes.model import Problem
from tfrecipes.tables import import_names
from tfrecipes.tables.companions import NAMES
from tfrecipes.tools.diagnose import fixes
from tfrecipes.tools.diagnose.excerpts import Excerpt
from tfrecipes.tools.diagnose.missing import Missing, missing_names
from tfrecipes.tools.diagnose.rules import companions
from tfrecipes.tools.diagnose.rules.answer import Answer, error
from tfrecipes.tools.diagnose.situation import Situation

KINDS = ("tensorflow-missing", "tensorflow-shadowed", "several-tensorflows", "package-missing")
_SHADOWED = re.compile(
    r"'(?:tensorflow|keras)'isnotapackage|File\"(?:(?!-packages)[^\"]){0,300}(?<![\w-])"
    r"(?:tensorflow|keras)\.py\",line"
)
_ADVISED = re.compile(
    r"(?:requires|[Pp]leaseinstall|mustinstall|tryrunning).{0,200}?[`(]pipinstall([\w-]{2,60})[`)]"
)


def is_shadowed(log: Excerpt) -> bool:
    text = log.joined
    # Early releases add this advice to any failed import, even of the installed package.
    in_source_tree = "fromitssourcedirectory" in text and "-packages/tensorflow" not in text
    return in_source_tree or bool(_SHADOWED.search(text))


def answers(log: Excerpt, situation: Situation) -> Iterator[Answer]:
    if is_shadowed(log):
        yield Answer(_shadowed("tensorflow` or `keras", ""), is_fallback=True)
        return
    missing = next((each for each in missing_names(log) if each.is_module), None)
    if missing is None:
        if advised := _ADVISED.search(log.joined):
            cause = f"{advised[1]} is not installed, or fails when it is imported."
            fix = f"Run {fixes.pip_install(situation, advised[1])}, and import it to see any error."
            if advised[1] in NAMES:
                fix = f"{companions.install(advised[1], situation)} Import it to see any error."
            yield Answer(error("package-missing", cause, fix, ""), is_fallback=True)
        return
    if missing.name == "tensorflow":
        yield Answer(_no_tensorflow(missing, situation))
    elif missing.name in (missing.package, "google.protobuf"):
        project = import_names.distribution(
            "google.protobuf" if missing.package == "google" else missing.name
        )
        project = companions.DISTRIBUTIONS.get(missing.name, project)
        if project:
            yield Answer(_no_package(project, missing, situation), is_fallback=True)
        elif missing.caller and not missing.name.startswith("_"):
            cause = f"{missing.caller} imports `{missing.name}`, which this Python does not have."
            fix = f"Install the package that gives it. {_other_python(situation)}"
            yield Answer(error("package-missing", cause, fix, missing.message), is_fallback=True)


def _other_python(situation: Situation) -> str:
    if situation.env:
        return f"Run the program with {fixes.python_of(situation)}."
    return (
        "If you have installed it, that was for another Python: activate that environment, or "
        "choose it as the notebook's kernel or the editor's interpreter."
    )


def _no_tensorflow(missing: Missing, situation: Situation) -> Problem:
    if version := situation.env and situation.versions.get("tensorflow"):
        cause = f"Another Python ran the program: {situation.env} has TensorFlow {version}."
        return error("tensorflow-missing", cause, _other_python(situation), missing.message)
    cause = "TensorFlow is not installed for the Python that ran the program."
    fix = fixes.get_release(situation, situation.releases)
    if not situation.env:
        fix += f" {_other_python(situation)}"
    return error("tensorflow-missing", cause, fix, missing.message)


def _no_package(project: str, missing: Missing, situation: Situation) -> Problem:
    cause = f"{project} is not installed for the Python that ran the program."
    if project in situation.versions and situation.env:
        cause = f"Another Python ran the program: {situation.env} has {project}."
        return error("package-missing", cause, _other_python(situation), missing.message)
    if project == "keras" and situation.release:
        fix = f"Run {fixes.pip_install(situation, fixes.own_version(project, situation.release))}."
    elif project == "keras":
        fix = (
            "Install the Keras of TensorFlow's own minor version 2.N: "
            f"{fixes.pip_install(situation, 'keras==2.N.*')}. From 2.16 on, it is Keras 3."
        )
    elif project in NAMES:
        fix = companions.install(project, situation)
    else:
        fix = f"Run {fixes.pip_install(situation, project + situation.limits.get(project, ''))}."
    if not situation.env and missing.caller != "tensorflow":
        fix += f" {_other_python(situation)}"
    return error("package-missing", cause, fix, missing.message)


def _shadowed(package: str, evidence: str) -> Problem:
    return error(
        "tensorflow-shadowed",
        f"A file or folder named `{package}` is imported in place of the installed package. "
        "It may be a script of yours, or the source tree.",
        "Rename it and delete its `__pycache__`, or start Python in another folder.",
        evidence,
    )


def mixed_files(missing: Missing, situation: Situation) -> Problem:
    """A package lacks a part of itself, so its files come from two releases."""
    is_keras = missing.package == "keras"
    copies = (
        "keras keras-nightly" if is_keras else "tensorflow tensorflow-cpu tensorflow-gpu tf-nightly"
    )
    if missing.package == "tensorflow_estimator":
        copies = "tensorflow-estimator tf-estimator-nightly"
    release = situation.release
    wanted = fixes.pip_install(situation, f"tensorflow=={release}.*" if release else "tensorflow")
    return error(
        "keras-version-mismatch" if is_keras else "several-tensorflows",
        f"{missing.package} lacks a part of itself. Its files are left from two installs or a "
        "broken one, or it was replaced while Python was running.",
        f"Restart Python. If the error stays, run `pip uninstall -y {copies}`, delete what is left "
        f"of site-packages/{missing.package}, and run {wanted}.",
        missing.message,
    )


def not_the_real_one(missing: Missing, situation: Situation) -> tuple[Problem, ...]:
    """Return the causes of a name's absence from a release that has it."""
    where = f'`python -c "import {missing.package}; print({missing.package})"` shows'
    return (
        replace(
            mixed_files(missing, situation),
            check=f"{where} site-packages, or `pip list` shows several builds.",
        ),
        replace(
            _shadowed(missing.package, missing.message), check=f"{where} a folder of your own."
        ),
    )

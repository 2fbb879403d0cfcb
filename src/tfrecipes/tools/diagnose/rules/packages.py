"""Any other package fails while it is imported, or lacks a name that another one uses."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from tfrecipes.model import Problem
from tfrecipes.tables import import_names
from tfrecipes.tables.name_table import PACKAGES
from tfrecipes.tools.diagnose import fixes
from tfrecipes.tools.diagnose.excerpts import Excerpt
from tfrecipes.tools.diagnose.missing import Missing, missing_names
from tfrecipes.tools.diagnose.rules.answer import Answer, error
from tfrecipes.tools.diagnose.rules.companions import DISTRIBUTIONS
from tfrecipes.tools.diagnose.situation import Situation
from tfrecipes.tools.diagnose.tracebacks import Frame, last_traceback

KINDS = ("package-version-mismatch",)
_WRONG_CALL = re.compile(r"unexpectedkeywordargument'(\w{1,60})'|objecthasnoattribute'(_\w{1,60})'")
_RESTART = "Restart Python first, if a package changed while it was running."


def answers(log: Excerpt, situation: Situation) -> Iterator[Answer]:
    missing = next(iter(missing_names(log)), None)
    if missing is None:
        frames = last_traceback(log.joined)
        finding = _failed_import(frames, situation) or _wrong_call(log.joined, frames, situation)
    else:
        finding = _missing_name(missing, situation)
    if finding:
        yield Answer(finding, is_fallback=True)


def _project(module: str) -> str:
    return import_names.distribution(module) or module.partition(".")[0]


def _missing_name(missing: Missing, situation: Situation) -> Problem | None:
    has_own_rule = missing.package in (*PACKAGES, *DISTRIBUTIONS) or "." not in missing.name
    if has_own_rule or import_names.is_standard(missing.package):
        return None
    project = _project(missing.name)
    if missing.caller == missing.package:
        cause = f"{project} lacks `{missing.name}`, a part of itself: two versions are mixed."
        return error(KINDS[0], cause, _reinstall(project, situation), missing.message)
    if missing.caller:
        caller = _project(missing.caller)
        cause = f"{caller} uses `{missing.name}`, which the installed {project} does not have."
        command = fixes.pip_install(situation, "--upgrade", caller, project)
        fix = f"Run {command}. Or keep {caller}, and install the {project} of its time."
        return error(KINDS[0], cause, fix, missing.message)
    if "attribute" in missing.message or not import_names.is_known(missing.package):
        return None  # In the user's own code, that is as likely a mistake.
    cause = f"The code imports `{missing.name}`, which the installed {project} does not have."
    fix = f"Install the {project} of the code's time. `tfrecipes setup --project DIR` chooses it."
    return error(KINDS[0], cause, fix, missing.message, "The import has worked elsewhere.")


def _failed_import(frames: Sequence[Frame], situation: Situation) -> Problem | None:
    if not any(each.is_import and each.package in ("tensorflow", "keras") for each in frames):
        return None
    if frames[-1].package in ("", *PACKAGES):
        return None
    project = _project(frames[-1].module)
    cause = (
        f"{project} fails while TensorFlow is imported. It is damaged, or its version does not "
        "suit this TensorFlow or this Python."
    )
    return error(KINDS[0], cause, _reinstall(project, situation), "")


def _wrong_call(text: str, frames: Sequence[Frame], situation: Situation) -> Problem | None:
    """A published package makes a call that only another version of its library accepts."""
    found = _WRONG_CALL.search(text)
    if not (found and frames and frames[-1].package) or not re.search("tensorflow|keras", text):
        return None
    if ".backend.tensorflow_backend" in f".{frames[-1].module}":
        cause = "Keras calls TensorFlow in a way that only another release accepts."
        fix = f"Run {fixes.pip_install(situation, '--upgrade', 'tensorflow', 'keras')}."
        return error("keras-version-mismatch", cause, fix, "")
    if frames[-1].package in PACKAGES:
        return None  # These pass the user's own arguments along.
    project = _project(frames[-1].module)
    cause = f"{project} was written for another version of TensorFlow, Keras or a library."
    fix = (
        f"Run {fixes.pip_install(situation, '--upgrade', project)}, or install the versions of "
        "its time. `tfrecipes setup --project DIR` chooses them."
    )
    return error(KINDS[0], cause, fix, "", f"`{found[1] or found[2]}` is not in your own code.")


def _reinstall(project: str, situation: Situation) -> str:
    """Naming TensorFlow too makes pip choose a version that it accepts."""
    wanted = project + situation.limits.get(project, "")
    return (
        f"{_RESTART} Otherwise run `pip uninstall -y {project}` until none is left, and then "
        f"{fixes.pip_install(situation, wanted, 'tensorflow')}."
    )

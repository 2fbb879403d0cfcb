"""A library that is made for one TensorFlow release meets another."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, islice

from tfrecipes.model import Problem
from tfrecipes.tables import companions, releases
from tfrecipes.tools.diagnose import fixes
from tfrecipes.tools.diagnose.excerpts import Excerpt
from tfrecipes.tools.diagnose.missing import missing_names
from tfrecipes.tools.diagnose.rules.answer import Answer, error, spans
from tfrecipes.tools.diagnose.situation import Situation
from tfrecipes.tools.diagnose.tracebacks import last_traceback

KINDS = ("companion-version-mismatch",)
#: Each companion's distribution, by its module.
DISTRIBUTIONS = {module: name for name, module in companions.NAMES.items()}
#: These have compiled operations or their own checks, and the table has no row for them.
_OTHERS = ("tensorflow_decision_forests", "tensorflow_quantum", "tensorflow_compression")
_UNLOADABLE = re.compile(
    rf"packages/({'|'.join((*DISTRIBUTIONS, *_OTHERS))})/[\w/]{{1,200}}\.(?:so|dylib)"
    r"(?:,\w{1,12}\))?:(?:undefinedsymbol|Symbolnotfound|symbolnotfound)"
)
_OWN_CHECKS = {
    "ThisversionofTensorFlowProbabilityrequiresTensorFlow": "tensorflow_probability",
    "TensorFlowAddonssupportsusingPythonopsforall": "tensorflow_addons",
    "Thisversionoftensorflow_hubrequirestensorflow": "tensorflow_hub",
    "ThisversionofTensorFlowDatasetsrequiresTensorFlow": "tensorflow_datasets",
}


def answers(log: Excerpt, situation: Situation) -> Iterator[Answer]:
    text = log.joined
    if found := _UNLOADABLE.search(text):
        why = "Its compiled operations need a symbol that this TensorFlow lacks."
        finding = mismatch(found[1], why, "undefined symbol", situation)
        yield Answer(finding, replaces=("custom-op-mismatch",))
    for words, module in _OWN_CHECKS.items():
        if words in text:
            finding = mismatch(module, "It says so itself.", "", situation)
            yield Answer(finding, minor=module == "tensorflow_addons")
    for missing in missing_names(log):
        is_private = missing.package in ("tf_keras", "tensorflow_estimator")
        if missing.package in DISTRIBUTIONS and "." in missing.name and not is_private:
            why = f"The installed version has no `{missing.name}`."
            fix = f"Install the {DISTRIBUTIONS[missing.package]} of the code's time."
            fix += " `tfrecipes setup --project DIR` chooses it."
            finding = error(KINDS[0], why, fix, missing.message, "The name is spelled right.")
            yield Answer(finding, is_fallback=True)
    yield from _failed_import(text, situation)


def _failed_import(text: str, situation: Situation) -> Iterator[Answer]:
    """A companion is being imported, so no argument of the user's is at fault."""
    frames = last_traceback(text)
    importing = [
        each.package for each in frames if each.is_import and each.package in DISTRIBUTIONS
    ]
    if importing and frames[-1].package in ("tensorflow", "keras", "tf_keras"):
        why = "It fails inside TensorFlow while it is imported."
        yield Answer(mismatch(importing[-1], why, "", situation), is_fallback=True)


def mismatch(
    module: str, why: str, evidence: str, situation: Situation, having: Sequence[str] = ()
) -> Problem:
    """Name the companion's version for the reader's release. `having` may work with this one."""
    name = DISTRIBUTIONS.get(module, module.replace("_", "-"))
    cause = f"This {name} was made for another TensorFlow release. {why}"
    return error(KINDS[0], cause, install(name, situation, having), evidence)


def install(name: str, situation: Situation, having: Sequence[str] = ()) -> str:
    """Return sentences that get the version of a companion that suits the reader's release."""
    release = situation.release
    served = [each for each in releases.minors() if companions.best(name, each)]
    if best := release and companions.best(name, release):
        return f"For TensorFlow {release}, run {fixes.pip_install(situation, f'{name}=={best}')}."
    if not served:
        return f"Install the {name} whose release notes name your TensorFlow."
    pairs = [each for each in served if each in situation.releases]
    if not pairs or (served[-1] != releases.minors()[-1] and situation.releases[-1] not in served):
        last = [each for each in served if each in having][-1:] or served[-1:]
        command = fixes.pip_install(situation, f"{name}=={companions.best(name, last[0])}")
        ended = f"No {name} works with a TensorFlow after {served[-1]}."
        return f"{ended} {fixes.get_release(situation, last)} Then run {command}."
    later = [each for each in pairs if each not in having] or pairs
    runs = groupby(reversed(later), lambda each: companions.best(name, each))
    table = ", ".join(f"{best} for {spans(list(run))}" for best, run in islice(runs, 10))
    newest = (f"tensorflow=={pairs[-1]}.*", f"{name}=={companions.best(name, pairs[-1])}")
    return (
        f"Install the {name} for your TensorFlow: {table}. "
        f"For the newest pair, run {fixes.pip_install(situation, *newest)}."
    )

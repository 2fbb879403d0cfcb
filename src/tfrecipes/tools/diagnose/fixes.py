"""Words a fix so that it suits the reader's system, Python, release and pins."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from tfrecipes.knowledge import names
from tfrecipes.model import minor, version_tuple
from tfrecipes.model.requirements import project_name
from tfrecipes.system import native
from tfrecipes.system.shells import shell
from tfrecipes.tables import companions, releases
from tfrecipes.tools.diagnose.situation import Situation

_KERAS_3 = (2, 16)
_SYSTEMS = {
    ("macos", "arm64"): "Apple silicon",
    ("macos", "x86_64"): "an Intel Mac",
    ("linux", "arm64"): "Linux on arm64",
}


def python_of(situation: Situation) -> str:
    """Return the interpreter of `--env`."""
    return str(native.python_in(Path(situation.env)))


def pip(situation: Situation) -> str:
    """Return the words that run the reader's own pip."""
    if situation.env:
        return shell.join([python_of(situation), "-m", "pip"])
    return "%pip" if situation.is_hosted else "pip"


def pip_install(situation: Situation, *requirements: str) -> str:
    """Return the command, in backticks. Double quotes work in every shell, cmd.exe included."""
    words = []
    for word in requirements:
        is_plain = re.fullmatch(r"[\w.=/-]+", word)
        words.append(word if is_plain else f'"{word}"')
    return f"`{pip(situation)} install {' '.join(words)}`"


def own_version(project: str, release: str) -> str:
    """Return the requirement for the Keras, tf-keras or Estimator that goes with a release."""
    if project != "keras":
        return f"{project}=={companions.best(project, release) or f'{release}.*'}"
    if separate := names.keras_for(release):
        return f"keras=={separate[0]}"
    if version_tuple(release) >= _KERAS_3:
        return "keras>=3"
    return "keras==2.4.3" if release == "2.5" else f"keras=={release}.*"


def get_release(situation: Situation, minors: Sequence[str], name: str = "") -> str:
    """Return sentences that get the newest of these TensorFlow minors that suits the reader.

    If `name` is of the package keras, and the release brings none, one that has it comes too.
    """
    known = [each for each in releases.minors() if each in minors]
    if not known:
        return "No release that has it runs on Python 3.7 or later, so the code must be updated."
    wheels = [wheel for wheel in _wheels(situation) if minor(wheel.version) in known]
    if not wheels:
        system = _SYSTEMS.get((situation.os, situation.arch), "this system")
        return (
            f"TensorFlow {known[-1]} has no wheel for {system}. On Linux x86_64, or in a "
            f"container of it, `tfrecipes setup --tf {known[-1]}` gets it."
        )
    fitting = [wheel for wheel in wheels if situation.python in wheel.pythons]
    if situation.python == "3.6":  # The table leaves it out, but releases up to 2.6 have it.
        fitting = [wheel for wheel in wheels if releases.covers("..2.6", wheel.version)]
    wheel = (fitting or wheels)[-1]
    release = minor(wheel.version)
    pythons = _span(wheel.pythons)
    requirements = _requirements(wheel, situation)
    if name.startswith("keras."):
        for keras in names.keras_for(release):
            if names.has(name, release, keras) is not False:
                requirements.append(f"keras=={keras}")
                break
    command = pip_install(situation, *requirements)
    setup = f"`tfrecipes setup --tf {release}` makes an environment with TensorFlow {release}"

    if situation.limits.get("tensorflow"):  # This environment's pins keep its release.
        return f"{setup}."
    if fitting or not situation.python:
        needs = "" if fitting else f" (it needs Python {pythons})"
        if situation.is_hosted:
            restart = "Then restart the notebook's runtime."
            return f"Get TensorFlow {release} with {command}{needs}. {restart}"
        return f"{setup}. To change this one instead, run {command}{needs}."
    lacks = f"TensorFlow {release} needs Python {pythons}, and this is {situation.python}"
    if situation.is_hosted:
        return f"{lacks}, so this notebook cannot install it. On your own machine, {setup}."
    return f"{setup} and a Python that suits it: {lacks}."


def keep_keras2(situation: Situation) -> str:
    """Return both ways to go on with Keras 2: the tf_keras package, and TensorFlow 2.15."""
    release = situation.release
    if version_tuple(release) >= _KERAS_3:
        command = pip_install(situation, f"tf_keras=={release}.*")
    else:
        # tf_keras requires the TensorFlow of its own version, which pip would then install.
        command = f"{pip_install(situation, 'tf_keras')} (in the same version as TensorFlow)"
    return (
        f"To keep Keras 2, run {command}, set TF_USE_LEGACY_KERAS=1 before TensorFlow is imported, "
        "and import Keras as `tensorflow.keras` or `tf_keras`. Or go back to 2.15, the last "
        f"release with Keras 2. {get_release(situation, ['2.15'])}"
    )


def check_fix(entry: str) -> None:
    """Raise `ValueError` if an entry of a fault's `fixes` is not valid."""
    way, _, argument = entry.partition(":")
    if way == "pip" and argument.split():
        for requirement in argument.split():
            if not requirement.startswith("-"):
                Requirement(requirement)
    elif way == "release" and argument:
        _minors(argument)
    elif entry != "keras2":
        raise ValueError(f"`fixes` takes keras2, release:VERSIONS or pip:PACKAGES, not {entry}")


def worded_fix(entry: str, situation: Situation) -> str:
    """Return the sentences for an entry of a fault's `fixes`."""
    way, _, argument = entry.partition(":")
    if way == "pip":
        return f"Run {pip_install(situation, *argument.split())}."
    if way == "release":
        return get_release(situation, _minors(argument))
    return keep_keras2(situation)


def _minors(wanted: str) -> list[str]:
    specifier = SpecifierSet(f"=={wanted}" if wanted[0].isdigit() else wanted)
    return list(specifier.filter(releases.minors()))


def _wheels(situation: Situation) -> tuple[releases.Wheel, ...]:
    """Where the system is unknown, Linux on x86_64 is the best guess."""
    if situation.os == "macos" and not situation.arch:
        both = (*releases.cpu_wheels("macos", "x86_64"), *releases.cpu_wheels("macos", "arm64"))
        return tuple(sorted(both, key=lambda w: (version_tuple(w.version), w.arch != "arm64")))
    wheels = releases.cpu_wheels(situation.os or "linux", situation.arch)
    return wheels or releases.cpu_wheels("linux", "x86_64")


def _requirements(wheel: releases.Wheel, situation: Situation) -> list[str]:
    """Return the release, with the limits that its own metadata may lack."""
    is_apples = wheel.package == "tensorflow-macos" and version_tuple(wheel.version) < (2, 13)
    name = wheel.package if is_apples else "tensorflow"
    with_cuda = any(minor(each.version) == minor(wheel.version) for each in releases.cuda_wheels())
    is_own_pc = situation.os == "linux" and situation.arch != "arm64" and not situation.is_hosted
    if with_cuda and situation.wants_gpu and is_own_pc:
        name += "[and-cuda]"
    limits = [limit.text for limit in releases.bounds(wheel.version)]
    limits += [defect.exclusion.text for defect in releases.defects(wheel.version)]
    return [f"{name}=={minor(wheel.version)}.*", *limits]


def _span(pythons: Sequence[str]) -> str:
    return pythons[0] if len(pythons) == 1 else f"{pythons[0]} to {pythons[-1]}"


_SENTENCE_END = re.compile(r"(?<=[.?])\s+(?=[A-Z`(])")
_INSTALL = re.compile(r"pip install ([^`]*)`")


def fitted(fix: str, situation: Situation) -> str:
    """Fit the sentences of any fix to its reader: their release, their pins and their pip."""
    if situation.release:
        fix = re.sub(r" \(2\.N is your TensorFlow\)|, where 2\.N is your TensorFlow", "", fix)
        fix = fix.replace("2.N", situation.release)
    if situation.env:
        fix = fix.replace("--env PATH", f"--env {shell.quote(situation.env)}")
    sentences = _SENTENCE_END.split(fix)
    if situation.is_hosted:
        sentences = _without_tfrecipes(sentences)
    allowed = []
    for sentence in sentences:
        sentence = _within_limits(sentence, situation)
        if sentence not in allowed:
            allowed.append(sentence)
    return " ".join(allowed).replace("`pip ", f"`{pip(situation)} ")


def _without_tfrecipes(sentences: list[str]) -> list[str]:
    """Drop the advice to run `tfrecipes`, unless there is no other."""
    kept = []
    for sentence in sentences:
        sentence = re.sub(r", or `tfrecipes [^`]*`", "", sentence)
        if not sentence.startswith("`tfrecipes "):
            kept.append(sentence)
    return kept or sentences


def _within_limits(sentence: str, situation: Situation) -> str:
    """Return the sentence, or else why its command would break the reader's environment."""
    for command in _INSTALL.findall(sentence):
        words = command.replace('"', "").split()
        moves_tensorflow = any(project_name(word) == "tensorflow" for word in words)
        for word in words:
            name = project_name(word)
            limit = situation.limits.get(name, "")
            # Another TensorFlow brings other limits, unless a pin keeps this one.
            if not limit or (moves_tensorflow and name != "tensorflow"):
                continue
            with suppress(InvalidRequirement):
                is_held = "--upgrade" in words and limit.startswith("==")
                if is_held or (Requirement(word).specifier & limit).is_unsatisfiable():
                    return (
                        f"The usual cure is to install {word}, but this environment needs "
                        f"{name}{limit}, so make a new one for the code with "
                        "`tfrecipes setup --project DIR`."
                    )
    return sentence

"""Fits the sentences of any fix to its reader: their pip, their release, and their pins."""

from __future__ import annotations

import re
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from tfrecipes.model.requirements import project_name
from tfrecipes.system.shells import shell
from tfrecipes.tools.diagnose.fixes import pip
from tfrecipes.tools.diagnose.situation import Situation

_SENTENCE_END = re.compile(r"(?<=[.?])\s+(?=[A-Z`(])")
_INSTALL = re.compile(r"pip install ([^`]*)`")


def fitted(fix: str, situation: Situation) -> str:
    if situation.release:
        fix = re.sub(r" \(2\.N is your TensorFlow\)|, where 2\.N is your TensorFlow", "", fix)
        fix = fix.replace("2.N", situation.release)
    if situation.env:
        fix = fix.replace("--env PATH", f"--env {shell.quote(situation.env)}")
    sentences = _SENTENCE_END.split(fix)
    if not situation.has_tfrecipes:
        plain = [re.sub(r", or `tfrecipes [^`]*`", "", each) for each in sentences]
        sentences = [each for each in plain if not each.startswith("`tfrecipes ")] or sentences
    allowed = dict.fromkeys(_within_limits(each, situation) for each in sentences)
    return " ".join(allowed).replace("`pip ", f"`{pip(situation)} ")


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
                if is_held or not _overlap(Requirement(word).specifier, SpecifierSet(limit)):
                    return (
                        f"The usual cure is to install {word}, but this environment needs "
                        f"{name}{limit}, so make a new one for the code with "
                        "`tfrecipes setup --project DIR`."
                    )
    return sentence


def _overlap(one: SpecifierSet, other: SpecifierSet) -> bool:
    """Return whether a version meets both. If any does, one at or just above a bound does."""
    bounds = ["0", *(each.version.removesuffix(".*") for each in (*one, *other))]
    probes = (
        probe for bound in bounds for probe in (bound, re.sub(r"^[\d.]*\d", r"\g<0>.0.0.1", bound))
    )
    return any((one & other).contains(probe, prereleases=True) for probe in probes)

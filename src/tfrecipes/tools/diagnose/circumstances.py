"""Works out the reader's situation from their log, and from their machine and environment."""

from __future__ import annotations

import importlib.metadata
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement

from tfrecipes.envs.constraints import PINS
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.knowledge import names
from tfrecipes.model import Machine, minor, version_tuple
from tfrecipes.model.requirements import entries, project_name
from tfrecipes.system.text import read_text
from tfrecipes.tables import releases
from tfrecipes.tools.diagnose.excerpts import Excerpt
from tfrecipes.tools.diagnose.situation import Situation
from tfrecipes.tools.diagnose.tracebacks import frames

# These patterns match text that has no white space.
_SYSTEMS = {
    "windows": r"(?<![A-Z_])[A-Z]:/[\w$]|Lib/site-packages|onwin32|win_amd64|\.dll\b|DLLload",
    "macos": r"/Users/|macosx?[_-]1|\.dylib|ondarwin|/opt/homebrew|/Library/|osx-(?:arm)?64",
    "linux": r"/home/|dist-packages|linux[_\d-]|onlinux|\.so\.\d|/opt/conda",
}
_ARCHES = {"arm64": r"arm64|aarch64|/opt/homebrew", "x86_64": r"x86_64|amd64|AMD64"}
_PYTHON = re.compile(
    r"[Pp]ython-?([23])\.?(1\d|\d)(?:/|-32/|\.\d{1,2}[(|_])"
    r"|-cp([23])(1\d|\d)-|Versions/([23])\.(\d\d?)/"
)
_HOSTED = re.compile(
    r"google/colab|/content/|/kaggle/|ipython-input-.{0,2000}?/usr/local/lib/python[\d.]{3,4}/dist-"
)
_WANTS_GPU = re.compile(
    r"LD_LIBRARY_PATH:[\w/.:-]{0,400}?(?:cuda|wsl)|Founddevice\d|pciBusID|nvidia-smi|NVIDIA-SMI"
    r"|openeddynamiclibrary(?:libcuda\.so|nvcuda)|CannotdlopensomeGPUlibraries|NUMAnode"
    # TensorFlow looks for these only after it has found a card.
    r"|loaddynamiclibrary'(?:lib)?cu(?:dnn|blas|solver|sparse|fft|rand)"
    r"|tensorflow[-_]gpu|and-cuda|list_physical_devices\(.GPU|is_gpu_available|NumGPUs|/device:GPU"
)
_VERSIONS = re.compile(
    r"(?:youhave|Successfullyinstalled.{0,2000}?|satisfied:tensorflow.{0,200}?\()"
    r"(?:tensorflow(?:[-_](?:cpu|gpu|macos|intel))?-?|(?<=\())([12]\.\d\d?\.\d)"
    r"|Tensor[Ff]low[Vv]ersion[:=]?([12]\.\d\d?\.\d)|Detected\"([12]\.\d\d?\.\d)"
    r"|currentlyusingis([12]\.\d\d?\.\d)"
)
#: Words that only some releases print, with those releases.
_TRAITS = {
    r"tensorflow_core[./]": "1.15..2.1",
    r"_api\.v1|tensorflow/contrib/": "..1.15",
    r"tensorflow(?:_core)?\._api\.v2": "2.0..",
    r"keras\.api\._v2": "2.5..2.15",
    r"keras\._tf_keras|keras[./]src[./](?:backend[./]common|trainers|models/model)": "2.16..",
}


def situation_of(log: Excerpt, machine: Machine | None, env: Prefix | None) -> Situation:
    text = log.joined
    found = _PYTHON.findall(text)
    version = max(
        (match for groups in _VERSIONS.findall(text)[-1:] for match in groups), default=""
    )
    situation = Situation(
        os=_first(_SYSTEMS, text),
        arch=_first(_ARCHES, text),
        python=".".join(filter(None, found[-1])) if found else "",
        is_hosted=bool(_HOSTED.search(text)),
        is_conda="conda" in text or "miniforge" in text,
        versions={"tensorflow": version} if version else {},
        wants_gpu=bool(_WANTS_GPU.search(text)),
    )
    if machine:
        wants_gpu = situation.wants_gpu or bool(machine.gpu("nvidia"))
        situation = replace(situation, os=machine.os, arch=machine.arch, wants_gpu=wants_gpu)
    if env:
        situation = _with_environment(situation, env)
    elif version:
        limits = map(Requirement, (bound.text for bound in releases.bounds(version)))
        situation = replace(situation, limits={each.name: str(each.specifier) for each in limits})
    return replace(situation, releases=_releases(text, situation))


def _first(patterns: Mapping[str, str], text: str) -> str:
    return next((name for name, pattern in patterns.items() if re.search(pattern, text)), "")


def _releases(text: str, situation: Situation) -> tuple[str, ...]:
    """Return the releases that agree with the log. A sign that none agrees with is passed over."""
    if version := situation.versions.get("tensorflow"):
        return (minor(version),)
    possible = releases.minors()
    for fitting in _signs(text, situation.python):
        possible = tuple(release for release in possible if release in fitting) or possible
    return possible


def _signs(text: str, python: str) -> Iterator[set[str]]:
    every = releases.minors()
    for pattern, span in _TRAITS.items():
        if re.search(pattern, text):
            yield {release for release in every if releases.covers(span, f"{release}.0")}
    if python and version_tuple(python) < (3, 7):
        last = "2.6" if python == "3.6" else "2.1"
        yield {release for release in every if releases.covers(f"..{last}", release)}
    elif python:
        yield {release for release in every if python in releases.pythons(release)}
    own = (frame.module for frame in frames(text) if frame.module.startswith("tensorflow.python."))
    for module in list(dict.fromkeys(own))[:40]:
        yield {release for release in every if names.importable(module, release) is not False}


def _with_environment(situation: Situation, env: Prefix) -> Situation:
    versions = env.packages()
    if installed := [versions[name] for name in releases.DISTRIBUTIONS if name in versions]:
        versions["tensorflow"] = installed[0]
    limits: dict[str, list[str]] = {}
    for name, specifier in _limits(env, versions):
        limits.setdefault(name, []).append(specifier)
    return replace(
        situation,
        python=env.python_version,
        is_hosted=False,
        is_conda=env.is_conda,
        versions=versions,
        env=str(env.path),
        limits={name: ",".join(dict.fromkeys(each)) for name, each in limits.items()},
    )


def _limits(env: Prefix, versions: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield what the environment's pins, the release table and TensorFlow itself require."""
    lines = []
    if (env.path / PINS).is_file():
        lines += [entry.text for entry in entries(read_text(env.path / PINS, "pins file"))]
    if "tensorflow" in versions:
        lines += [bound.text for bound in releases.bounds(versions["tensorflow"])]
    for name, package in env.distributions().items():
        if name in releases.DISTRIBUTIONS:
            declared = importlib.metadata.PathDistribution(package.info).requires or ()
            lines += [line for line in declared if ";" not in line]
    for line in lines:
        with suppress(InvalidRequirement):
            if specifier := Requirement(line).specifier:
                yield project_name(line), str(specifier)

"""The small library that a build links first, so that a bad toolchain fails in minutes."""

from __future__ import annotations

import json
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tfrecipes.model.bazel import CANARY_PACKAGE

# As a shared library's dependencies, the labels give the very objects that TensorFlow's libraries
# take. Built by name, each would be compiled a second time without -fPIC, and never as a tool.
_BUILD = """\
cc_binary(
    name = "libcanary.so",
    srcs = ["canary.cc"],
    features = ["-legacy_whole_archive"],
    linkshared = True,
    deps = {labels},
)

# The build's own tools have flags of their own, so it is built with those too.
genrule(
    name = "canary",
    srcs = [":libcanary.so"],
    outs = ["linked"],
    cmd = "touch $@",
    tools = [":libcanary.so"],
)
"""
_SOURCE = """\
#include <string>

std::string Canary(int number) { return std::to_string(number); }
"""
#: Bazel says the second with `--keep_going`.
_NOT_ANALYSED = re.compile(f"(Analysis of|while analyzing) target '//{CANARY_PACKAGE}:")


@contextmanager
def package(tree: Path, labels: Sequence[str]) -> Iterator[None]:
    """Write the canary's Bazel package in the build's copy of the source, and remove it on exit."""
    folder = tree / CANARY_PACKAGE
    folder.mkdir(exist_ok=True)
    try:
        (folder / "BUILD").write_text(_BUILD.format(labels=json.dumps(list(labels))))
        (folder / "canary.cc").write_text(_SOURCE)
        yield
    finally:
        shutil.rmtree(folder)


def fetched(labels: Sequence[str], external: Path) -> list[str]:
    """Return the labels, except those in repositories that the build did not need to download."""
    kept = []
    for label in labels:
        if label.startswith("@"):
            repository = label.removeprefix("@").partition("//")[0]
            if not (external / repository).is_dir():
                continue
        if label not in kept:
            kept.append(label)
    return kept


def unusable(labels: Sequence[str], output: str) -> list[str]:
    """Return the labels to leave out if Bazel's analysis failed: those it names, or else all.

    TensorFlow's own target has passed the same analysis, so such a failure says nothing about it.
    """
    if not _NOT_ANALYSED.search(output):
        return []
    quoted = set(re.findall(r"'([^'\s]+)'", output))
    named = []
    for label in labels:
        # Bazel names a missing package of the tree's own without the first slashes.
        package = label.partition(":")[0].removeprefix("//")
        if label in quoted or package in quoted:
            named.append(label)
    return named or list(labels)

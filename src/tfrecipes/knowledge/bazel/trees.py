"""What a TensorFlow source tree says about itself."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from tfrecipes.model.bazel import SETUP_PY


@dataclass(frozen=True)
class Facts:
    """A tree's release and the Bazel that it asks for, each empty if it does not say."""

    version: str = ""
    bazel: str = ""


def facts_of(tree: Path) -> Facts:
    return Facts(version_in(tree), bazel_in(tree))


def version_in(tree: Path) -> str:
    """Return the tree's release as `X.Y.Z`, or an empty string if it names none."""
    pattern = r"""^(?:TF)?_VERSION\s*=\s*['"](\d+\.\d+\.\d+)"""
    for name in ("tensorflow/tf_version.bzl", SETUP_PY):
        version = _search(tree / name, pattern)
        if version:
            return version
    return ""


def bazel_in(tree: Path) -> str:
    """Return the Bazel that `.bazelversion` names, or an empty string."""
    return _search(tree / ".bazelversion", r"^\s*(\d+\.\d+\.\d+)")


def defines_config(tree: Path, name: str) -> bool:
    """Return whether the tree's `.bazelrc` gives `--config=name` a meaning."""
    return bool(_search(tree / ".bazelrc", rf"^\s*(\w+):{re.escape(name)}\s"))


def _search(file: Path, pattern: str) -> str:
    """Return the pattern's first group in a file; empty if it is absent or the file unreadable."""
    if not (os.access(file, os.R_OK) and file.is_file()):
        return ""
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    match = re.search(pattern, text, re.MULTILINE)
    return match[1] if match else ""

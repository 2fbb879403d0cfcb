"""A bundle: the folder from which an install recipe runs with no network."""

from __future__ import annotations

import shlex
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

from tfrecipes.model import BadInput, Problem, StepFailed
from tfrecipes.system.home import PACKAGE, shipped_content
from tfrecipes.system.schemas import Invalid, structure
from tfrecipes.system.storage import file_sha256, read_json, write_json

MANIFEST = "bundle.json"
LOCK = "lock.txt"
FILES = "files"
TOOL = "tool"
_INSTALL = """\
#!/bin/sh
# Installs this bundle with no network. Arguments go to `setup`: sh install --env NAME
set -eu
here=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd -P)
[ -n "${{TFRECIPES_PYTHON:-}}" ] || export TFRECIPES_PYTHON={python}
exec sh "$here/tool/run" setup --bundle "$here" "$@"
"""
_INSTALL_CMD = """\
@echo off\r
rem Installs this bundle with no network. Arguments go to `setup`: install --env NAME\r
"%~dp0tool\\run.cmd" setup --bundle "%~dp0." %*\r
"""


@dataclass(frozen=True)
class Manifest:
    """What a bundle is for, and the sha256 of each file that it installs."""

    recipe: str
    #: The options that make the recipe plan the same on the other machine.
    options: dict[str, str]
    os: str
    arch: str
    files: dict[str, str]


def seal(folder: Path, recipe: str, options: dict[str, str], os: str, arch: str) -> Manifest:
    paths = [*folder.glob(LOCK), *sorted((folder / FILES).iterdir())]
    files = {path.relative_to(folder).as_posix(): file_sha256(path) for path in paths}
    manifest = Manifest(recipe, options, os, arch, files)
    write_json(folder / MANIFEST, asdict(manifest))
    return manifest


def read_manifest(folder: Path) -> Manifest:
    try:
        return structure(read_json(folder / MANIFEST), Manifest)
    except Invalid as error:
        raise BadInput(
            f"{folder} is not a bundle: its {MANIFEST} is missing or damaged.",
            "Name the folder that `bundle` made, or copy it again.",
        ) from error


def verify(folder: Path, manifest: Manifest) -> None:
    """Report every missing or damaged file, before anything is installed."""
    problems = []
    for name, digest in manifest.files.items():
        path = folder / name
        if not path.is_file() or file_sha256(path) != digest:
            fault = "does not match its sha256" if path.is_file() else "is missing"
            problems.append(Problem(f"{path} {fault}.", "Copy it again."))
    if problems:
        raise StepFailed.of(problems)


def add_tool(folder: Path, python: str, own_recipe: Path | None) -> None:
    """Copy the tool in the layout of a checkout, and write the script that starts it."""
    tool, content = folder / TOOL, shipped_content()
    skip = shutil.ignore_patterns("__pycache__", "content")
    shutil.copytree(PACKAGE, tool / "src" / PACKAGE.name, ignore=skip)
    for name in ("recipes", "constraints"):
        shutil.copytree(content / name, tool / name, ignore=skip)
    for name in ("run", "run.cmd", "src/bootstrap.py"):
        shutil.copy(content / name, tool / name)
    if own_recipe:
        for name in ("recipes", "constraints"):
            source, copy = own_recipe.parent.parent / name, tool / name / own_recipe.name
            if (source / copy.name).is_dir():
                shutil.copytree(source / copy.name, copy, ignore=skip, dirs_exist_ok=True)
    (folder / "install").write_bytes(_INSTALL.format(python=shlex.quote(python)).encode())
    (folder / "install.cmd").write_bytes(_INSTALL_CMD.encode())
    for script in (folder / "install", tool / "run"):
        script.chmod(0o755)

"""Listing the files of a project that hold its own code or name its dependencies."""

from __future__ import annotations

import os
import re
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from tfrecipes.model import Problem

MAX_FILES = 20_000
MAX_DEPTH = 40
#: Files of every kind, a data set's too. ImageNet has 1.4 million.
MAX_ENTRIES = 3_000_000

_CODE = (".py", ".ipynb")
_COMPILED = (".pyx", ".so", ".pyd", ".proto")
_DEPENDENCIES = re.compile(
    r"(.*require.*|constraints.*)\.(txt|in)|(environment|conda).*\.ya?ml|pipfile(\.lock)?"
    r"|pyproject\.toml|(poetry|uv|pdm)\.lock|setup\.cfg|dockerfile.*|\.python-version",
    re.IGNORECASE,
)
_NEVER_OWN = {"site-packages", "dist-packages", "node_modules", "__pycache__", "__MACOSX"}
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta", "bin/activate_this.py", "Scripts/activate.bat")


@dataclass
class Listing:
    """Paths relative to the project's folder, with forward slashes."""

    #: Python files and notebooks.
    code: list[str] = field(default_factory=list)
    dependencies: list[str] = field(default_factory=list)
    #: What can be imported but is not read: extension modules, their sources, and links.
    unread: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def list_files(folder: Path) -> Listing:
    listing = Listing()
    root = folder.resolve()
    # The nearest folders come first, so that a limit cuts off a data set and not the code.
    waiting = deque([""])
    entries = 0
    while waiting and len(listing.code) <= MAX_FILES:
        prefix = waiting.popleft()
        if prefix.count("/") > MAX_DEPTH:
            limit = f"is over {MAX_DEPTH} folders deep"
        elif entries > MAX_ENTRIES:
            limit = f"comes after {MAX_ENTRIES:,} other files"
        else:
            count, below = _list_folder(root, prefix, listing)
            entries += count
            waiting += below
            continue
        others = f" Nor were {len(waiting):,} other folders." if waiting else ""
        cause = f"The folder {prefix} {limit}, and was not read.{others}"
        listing.problems.append(Problem(cause, "If code is there, name a folder nearer to it."))
        break
    listing.code.sort(key=lambda path: (path.count("/"), path))
    if len(listing.code) > MAX_FILES:
        del listing.code[MAX_FILES:]
        listing.problems.append(
            Problem(
                f"{folder} holds over {MAX_FILES:,} files of code, and only that many were read.",
                "Name the folder of a single project.",
            )
        )
    return listing


def _list_folder(root: Path, prefix: str, listing: Listing) -> tuple[int, list[str]]:
    """Add a folder's files to the listing. Return how many entries it has, and its own folders."""
    try:
        with os.scandir(root / prefix) as stream:
            entries = sorted(stream, key=lambda entry: entry.name)
    except OSError as error:
        cause = f"Cannot read the folder {prefix or root}: {error.strerror}."
        listing.problems.append(Problem(cause, "Check its permissions."))
        return 0, []
    folders = []
    for entry in entries:
        name = entry.name
        if name.startswith(".") and name != ".python-version":
            continue
        if entry.is_symlink() and not _is_file_inside(entry.path, root):
            listing.unread.append(prefix + name)
        elif entry.is_dir():
            folders.append(entry)
        elif not entry.is_file():
            continue
        elif name.endswith(_CODE):
            listing.code.append(prefix + name)
        elif name.endswith(_COMPILED):
            listing.unread.append(prefix + name)
        elif _DEPENDENCIES.fullmatch(name):
            listing.dependencies.append(prefix + name)
    return len(entries), [f"{prefix}{entry.name}/" for entry in folders if _is_own(entry)]


def _is_file_inside(link: str, root: Path) -> bool:
    """Links to folders are never followed, because a folder inside is reached by its own path."""
    return os.path.isfile(link) and Path(os.path.realpath(link)).is_relative_to(root)


def _is_own(folder: os.DirEntry[str]) -> bool:
    """Whether a folder may hold the project's own code."""
    if folder.name in _NEVER_OWN or folder.name.endswith((".egg-info", ".dist-info", ".egg")):
        return False
    if folder.name in ("build", "_build", "dist"):
        return os.path.exists(f"{folder.path}/__init__.py")
    return not any(os.path.exists(f"{folder.path}/{marker}") for marker in _ENVIRONMENT_MARKERS)

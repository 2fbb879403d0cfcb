"""Where the tool keeps its state, and where it finds recipes and constraints."""

from __future__ import annotations

import os
import re
import time
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent.parent
#: This file is in each of the home's folders that the tool made.
TAG = ".made-by-tfrecipes"
#: This folder in the cache has an empty file for each entry there that the tool made.
CACHE_MARKS = f"{TAG}.d"
#: What the tool put in a cache before it kept those marks.
_UNMARKED = (
    "bazel",
    "conda-index",
    "cuda",
    "downloads",
    "installed",
    "locks",
    "old-sources",
    "pip-tools",
    "stamps",
    "tmp",
    "unpacked",
    "uv",
    "virtualenv",
    "wheel-metadata",
    "wheels",
    "written",
)


def home() -> Path:
    """Return `TFRECIPES_HOME`, or the platform's folder for user data. It may not exist yet."""
    chosen = os.environ.get("TFRECIPES_HOME")
    if not chosen:
        import platformdirs

        chosen = platformdirs.user_data_dir("tfrecipes", appauthor=False)
    return Path(os.path.realpath(os.path.expanduser(chosen)))


def folder(*parts: str) -> Path:
    """Return one of the tool's folders under its home, creating it if necessary.

    The top folder gets a tag file if the tool is the one to make it. `clean` deletes only in
    tagged folders, so a home that also holds the user's `cache` or `logs` loses nothing.
    """
    top = home() / parts[0]
    top.mkdir(parents=True, exist_ok=True)
    if not any(top.iterdir()):
        (top / TAG).touch()
    path = top.joinpath(*parts[1:])
    path.mkdir(parents=True, exist_ok=True)
    return path


def cache(*parts: str) -> Path:
    """Return a folder for what can be fetched or built again."""
    if parts:
        mark_in_cache(parts[0])
    return folder("cache", *parts)


def mark_in_cache(name: str) -> None:
    """Record that the tool is about to make this entry of the cache, unless it is there already."""
    root = folder("cache")
    marks = root / CACHE_MARKS
    if not (root / TAG).is_file():
        return  # The whole folder is the user's.
    if not marks.is_dir():
        earlier = made_in_cache()
        marks.mkdir(exist_ok=True)
        for each in earlier:
            (marks / each).touch()
    if not os.path.lexists(root / name):
        (marks / name).touch()


def made_in_cache() -> set[str]:
    """Return the names of the cache's entries that the tool made."""
    root = home() / "cache"
    if (root / CACHE_MARKS).is_dir():
        return set(os.listdir(root / CACHE_MARKS))
    return {name for name in _UNMARKED if (root / name).is_dir()}


def run_name(name: str) -> str:
    """Return a file name for one run, which sorts by time."""
    safe = re.sub(r"[^\w.-]+", "-", name)[:60]
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{safe}-{os.urandom(3).hex()}"


def new_log(name: str) -> Path:
    """Return a path for one run's log."""
    return folder("logs") / f"{run_name(name)}.log"


def shipped_content() -> Path:
    """Return the folder that holds our `recipes` and `constraints`, in the wheel or checkout."""
    bundled = PACKAGE / "content"
    return bundled if bundled.is_dir() else PACKAGE.parent.parent


def content_roots() -> list[Path]:
    """Return the content folders: ours, then each one in `TFRECIPES_PATH`, then the home."""
    named = os.environ.get("TFRECIPES_PATH", "").split(os.pathsep)
    users = [Path(path).expanduser().resolve() for path in named if path]
    roots = [shipped_content()]
    for root in (*users, home()):
        if root not in roots:
            roots.append(root)
    return roots


def constraint_file(recipe: str, name: str) -> Path | None:
    """Return `constraints/<recipe>/<name>` in the first content folder that has it."""
    for root in content_roots():
        path = root / "constraints" / recipe / name
        if path.is_file():
            return path
    return None

"""Local folders as packages: building one without a trace, and noticing one that is missing."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tfrecipes.envs.payload import scratch_folder

FILL_SUBMODULES = "git submodule update --init --recursive"


@contextmanager
def building_elsewhere() -> Iterator[dict[str, str | None]]:
    """Yield variables with which setuptools puts `build` and `.egg-info` in a scratch folder.

    Tidying up afterwards would not do: a build also reads and overwrites those that are there.
    """
    with scratch_folder() as scratch:
        place = scratch.as_posix().replace("%", "%%")
        settings = scratch / "setuptools.cfg"
        settings.write_text(
            f"[build]\nbuild_base = {place}/build\n[egg_info]\negg_base = {place}\n", "utf-8"
        )
        yield {"DIST_EXTRA_CONFIG": str(settings), "PYTHONDONTWRITEBYTECODE": "1"}


def empty_submodules(folder: Path) -> list[Path]:
    """Return the git submodules in a folder that are not checked out."""
    folder = Path(os.path.abspath(folder))
    found = []
    for repository in (folder, *folder.parents):
        found += [path for path in _empty_in(repository) if path.is_relative_to(folder)]
    return found


def _empty_in(repository: Path) -> list[Path]:
    """Return the folders that the repository's `.gitmodules` names, and that git has not filled."""
    listing = repository / ".gitmodules"
    if not (os.path.isfile(listing) and os.access(listing, os.R_OK)):
        return []
    text = listing.read_text("utf-8", "replace")
    empty = []
    for name in re.findall(r'(?m)^[ \t]*path[ \t]*=[ \t]*"?([^"\0\r\n]*[^"\0\s])', text):
        try:
            content = set(os.listdir(repository / name)) - {".git"}
        except OSError:  # An archive of the repository may lack even the empty folder.
            content = set()
        if not content:
            empty.append(repository / name)
    return empty


def is_in_empty_submodule(path: Path) -> bool:
    path = Path(os.path.abspath(path))
    for repository in path.parents:
        if any(path.is_relative_to(folder) for folder in _empty_in(repository)):
            return True
    return False

"""Keeps a later `pip install` from moving the packages that TensorFlow depends on."""

from __future__ import annotations

import importlib.metadata
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from packaging.requirements import Requirement as Parsed
from packaging.utils import canonicalize_name

from tfrecipes.envs import pipconfig
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.records import Record
from tfrecipes.model import BadInput, Requirement
from tfrecipes.model.locks import bounds_text
from tfrecipes.model.requirements import logical_lines
from tfrecipes.system import native, surroundings
from tfrecipes.system.storage import FORMAT, write_atomically
from tfrecipes.system.text import read_text
from tfrecipes.tables import releases
from tfrecipes.tables.releases import Defect

PINS = "tfrecipes-pins.txt"
#: A copy of the constraints that the user's own pip configuration names.
COPIED = "tfrecipes-copied-constraints.txt"
UNEDITED_CONFIG = re.compile(r"\[install\]\nconstraint = .*\n")
_OUR_FILES = re.compile(rf"file:\S*/{re.escape(PINS)}(\s+file:\S*/{re.escape(COPIED)})?")


def protect_pins(prefix: Prefix, *, keep: bool = False) -> None:
    """Write the environment's constraints, and a `pip.conf` that names them.

    They are TensorFlow's exact version, the release table's bounds, and the ranges that TensorFlow
    itself asks for, which pip would leave with only a warning. All else is free to move.
    """
    guards = releases.guards(prefix.packages())
    if not guards:
        return
    pins = prefix.path / PINS
    text = bounds_text((*guards, *_tensorflows_ranges(prefix)), {"format": str(FORMAT)})
    if not (keep and pins.exists()):  # The user may have loosened one.
        write_atomically(pins, text.encode("ascii", "replace"))
    _write_pip_config(prefix)


def _write_pip_config(prefix: Prefix) -> None:
    """Name our constraints in the environment's `pip.conf`, and keep the user's edits to it."""
    config = prefix.path / native.PIP_CONFIG
    before = config.read_text("utf-8", "surrogateescape") if config.exists() else None
    if before is not None and PINS not in before:
        return  # The file is the user's, or they have taken our constraints out of it.

    files = (prefix.path / PINS).as_uri()  # This is a URL because pip splits the value at spaces.
    # Our setting hides the user's. We copy their files, as pip fails if a named one disappears.
    theirs: list[str] = []
    for place in pipconfig.pip_settings(files_only=True).get("constraint", "").split():
        theirs += _constraints(place, Path(), set())
    if theirs:
        lines = ["# Copied from the constraints that your pip configuration names.", *theirs]
        write_atomically(prefix.path / COPIED, "".join(f"{line}\n" for line in lines))
        files += f" {(prefix.path / COPIED).as_uri()}"
    if before is None or UNEDITED_CONFIG.fullmatch(before):
        write_atomically(config, f"[install]\nconstraint = {files}\n")
    else:
        write_atomically(config, _OUR_FILES.sub(files, before).encode("utf-8", "surrogateescape"))


def pinned_defects(prefix: Prefix) -> list[Defect]:
    """Return the defective packages that are installed because the user asked for them."""
    own_pins = Record.read(prefix.path).own_pins
    if not own_pins:
        return []
    installed = releases.installed_defects(prefix.packages())
    return [defect for defect in installed if defect.pin in own_pins]


def _constraints(place: str, folder: Path, seen: set[Path]) -> Iterator[str]:
    """Yield the constraints in a local file and its includes, except those with a path or URL."""
    if place.startswith("file:"):
        place = native.url_path(urlsplit(place).path)
    path = Path(surroundings.absolute(place, folder))
    if path in seen or path.name == PINS:
        return
    seen.add(path)
    try:
        text = read_text(path, "constraints file")
    except BadInput:
        return
    for _, whole in logical_lines(text):
        line = Requirement.of(whole).text
        if included := re.fullmatch(r"(?:-[cr]|--constraint|--requirement)[\s=]*(.+)", line):
            yield from _constraints(included[1], path.parent, seen)
        elif re.fullmatch(r"\w[^@/]*", line):
            yield line


def _tensorflows_ranges(prefix: Prefix) -> Iterator[Requirement]:
    """Yield the ranges that the installed TensorFlow declares for its installed dependencies."""
    installed = prefix.packages()
    for info in sorted(prefix.site_packages.glob("*.dist-info")):
        if canonicalize_name(info.name.partition("-")[0]) not in releases.DISTRIBUTIONS:
            continue
        for text in importlib.metadata.PathDistribution(info).requires or ():
            need = Parsed(text)
            version = installed.get(canonicalize_name(need.name))
            if not version or not need.specifier or "extra" in str(need.marker):
                continue
            # Markers need no evaluating: a range that excludes what is installed does not apply.
            if need.specifier.contains(version, prereleases=True):
                line = f"{need.name}{need.specifier}"
                yield Requirement.of(line, reason="TensorFlow's own metadata.")

"""Where a plan builds its environment, and how a proven one replaces the one in use."""

from __future__ import annotations

import os
import re
import time
from dataclasses import dataclass
from pathlib import Path

from tfrecipes.envs import environments, in_use
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.records import FILE, Record
from tfrecipes.envs.user_changes import listed, user_changes
from tfrecipes.model import BadInput
from tfrecipes.system import native
from tfrecipes.system.home import folder, home
from tfrecipes.system.shells import shell
from tfrecipes.system.storage import delete


@dataclass(frozen=True)
class Destination:
    """The place that `--env` names, checked to hold nothing of the user's."""

    path: Path
    #: An existing virtualenv, such as Nox's, is installed into directly. Other paths get a link.
    in_place: bool

    @property
    def name(self) -> str:
        return environments.name_of(self.path)

    @property
    def current(self) -> Prefix | None:
        """Return the environment now in use at this path, even if it no longer runs."""
        if self.in_place:
            return Prefix(self.path, self.name) if Record.read(self.path).proven else None
        path = environments.stored_at(self.path)
        return Prefix(path, path.name) if path and path.is_dir() else None


def destination(name_or_path: str) -> Destination:
    """Return the destination that `--env` names. Refuse one that a recipe may not write to."""
    path = environments.location(name_or_path)
    elsewhere = "Give --env a new name or path."
    if os.pathsep in str(home()):
        sign = "colon" if os.pathsep == ":" else "semicolon"
        raise BadInput(
            f"A virtualenv cannot be made under {home()}, which has a {sign} in it.",
            "Set TFRECIPES_HOME to another folder.",
        )
    prefix = Prefix(environments.by_folder_name(name_or_path) or Path(os.path.realpath(path)))
    if environments.links_to_store(path):
        return Destination(path, in_place=False)
    if prefix.path.parent == home() / "store":
        raise BadInput(f"{prefix.path} is a stored environment, which is never changed.", elsewhere)
    if not os.path.lexists(path):
        return Destination(path, in_place=False)
    if not prefix.exists:
        if path.is_dir() and path.samefile(os.curdir):
            raise BadInput(
                f"{path} is the current folder, and --env would turn it into a link.",
                "Name a place inside it: --env .venv",
            )
        if path.is_dir() and not path.is_symlink() and not any(path.iterdir()):
            return Destination(path, in_place=False)
        raise BadInput(f"{path} exists, and is not an environment or an empty folder.", elsewhere)
    if not (prefix.path / "pyvenv.cfg").is_file():
        raise BadInput(f"{path} is a Python installation, not a virtualenv.", elsewhere)
    if not Record.read(prefix.path).proven:
        require_untouched(prefix)
    return Destination(prefix.path, in_place=True)


def require_untouched(prefix: Prefix) -> None:
    """Refuse to install into a virtualenv that has the user's packages, or their edits to ours."""
    changes = user_changes(prefix)
    packaged: set[str] = set()
    for package in prefix.distributions().values():
        packaged.update(package.files)
    theirs = [f"{name}=={version}" for name, version in changes.packages.items()]
    theirs += [name for name in changes.files if str(prefix.path / name) in packaged]
    if theirs:
        raise BadInput(
            f"{prefix.path} holds what tfrecipes did not put there: {listed(theirs, 4)}.",
            "Give --env a new name or path. To repair that one instead: "
            f"doctor --env {shell.quote(str(prefix.path))} --fix",
        )


def stage(place: Destination, recipe: str, identity: str) -> Path:
    """Return the folder to build in: one left by an unfinished run of this plan, or a new one."""
    if place.in_place:
        return place.path
    for path in environments.stored():
        record = Record.read(path)
        prefix = Prefix(path)
        if environments.link_of(path) != place.path or record.proven:
            continue
        if in_use.is_running(path):
            continue
        has_lost_python = record.created and not prefix.exists
        if record.identity == identity and not has_lost_python:
            return path
        if not is_precious(prefix):
            discard(path)
    label = re.sub(r"[^\w.-]+", "-", place.path.name).strip(".-")[:40]
    path = folder("store", f"{label}-{os.urandom(4).hex()}")
    Record(recipe=recipe, link=str(place.path), identity=identity).write(path)
    return path


def is_precious(prefix: Prefix) -> bool:
    """Return whether `prefix` holds any of the user's work, other than unpublished copies."""
    return not Record.read(prefix.path).disposable and user_changes(prefix).holds_work


def mark_discarded(path: Path) -> None:
    """Record that a stored environment is to be deleted. From then on, no command starts in it."""
    Record(link=Record.read(path).link, disposable=True).write(path)


def discard(path: Path) -> None:
    """Delete a stored environment, its record last, so that leftovers are known to be ours."""
    # Windows cannot delete a file that is locked, so the mark takes over from the lock.
    with in_use.changing(Prefix(path)):
        mark_discarded(path)
    for entry in path.iterdir():
        if entry.name != FILE:
            delete(entry)
    delete(path)


def publish(place: Destination, path: Path, recipe: str, tensorflow: str) -> None:
    """Put a proven environment into use, in one step."""
    record = Record.read(path)
    record.recipe = recipe
    record.proven = time.time()
    record.tensorflow = tensorflow
    record.link = "" if place.in_place else str(place.path)
    record.disposable = False
    record.write(path)
    if os.path.realpath(place.path) == os.path.realpath(path):
        return  # It was filled in place, or is published already.

    # The link is made beside its place and renamed over the old one, so one is always there.
    place.path.parent.mkdir(parents=True, exist_ok=True)
    link = place.path.with_name(f".{path.name}.link")
    link.unlink(missing_ok=True)
    native.write_link(link, path)
    if place.path.is_dir() and not place.path.is_symlink():
        place.path.rmdir()  # `--env` may name an empty folder.
    link.replace(place.path)

"""The user's changes to an environment: packages, versions, files and settings."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tfrecipes.envs import variables
from tfrecipes.envs.constraints import UNEDITED_CONFIG
from tfrecipes.envs.prefixes import SEED_PACKAGES, Distribution, Prefix, has_hash
from tfrecipes.envs.records import Record, conda_files
from tfrecipes.envs.variables import is_ours
from tfrecipes.system import native
from tfrecipes.system.stamps import snapshot

#: The files of the tool, virtualenv, uv and conda that no package's record lists.
_OURS = re.compile(
    r"\.*tfrecipes(\.json|-(conda\.json|(lock|pins|copied-constraints)\.txt))(\..*\.partial)?"
    r"|pyvenv\.cfg|\.lock|lib64|conda-meta/.*|bin/(python|pip)[\d.-]*|.*/__pycache__/[^/]+\.pyc.*"
    r"|Scripts/pip[\d.-]*\.exe"
    r"|tfrecipes-project/(\.?project\.(txt|json)[^/]*|[^/]+\.dist-info/\.?METADATA[^/]*)"
    r"|(lib/[^/]+|Lib)/site-packages"
    r"/(_virtualenv\.\w+|[^/]+\.virtualenv|\.?tfrecipes-[^/]+\.pth[^/]*"
    r"|tfrecipes-cuda/.*|tensorflow/libcupti\.so[\d.]+|nvidia/cudnn/lib/libnvrtc\.so"
    r"|nvidia/cusolver/bin/cusolver64_10\.dll|[^/]+\.(dist|egg)-info/.*)"
)
#: virtualenv writes these files before `pyvenv.cfg`, so one that is newer has been edited.
_FROM_VIRTUALENV = re.compile(
    r"bin/activate(\.\w+|_this\.py)?|Scripts/[^/]+|\.gitignore|CACHEDIR\.TAG"
)
#: An install that was cut short leaves files here that no record lists.
_INSTALLED_INTO = ("bin/", "Scripts/", "lib/", "Lib/", "include/", "share/", ".unpacking/")


@dataclass(frozen=True)
class UserChanges:
    """How an environment differs from what the tool put there."""

    added: dict[str, str] = field(default_factory=dict)
    #: The locked version and the installed one.
    changed: dict[str, tuple[str, str]] = field(default_factory=dict)
    removed: tuple[str, ...] = ()
    #: Added and edited files, by their paths relative to the environment.
    files: tuple[str, ...] = ()
    #: The variables that each task persisted.
    settings: dict[str, dict[str, str]] = field(default_factory=dict)

    @property
    def packages(self) -> dict[str, str]:
        """Return the installed version of each added or changed package."""
        return {**self.added, **{name: now for name, (_, now) in self.changed.items()}}

    @property
    def assignments(self) -> list[str]:
        """Return the settings, each as `NAME=value`."""
        return [f"{k}={v}" for k, v in variables.combine(*self.settings.values()).items()]

    @property
    def holds_work(self) -> bool:
        """Return whether deleting the environment would lose anything."""
        return bool(self.packages or self.files or self.settings)

    def describe(self) -> str:
        """Summarise the changes in one line, which is empty if nothing differs."""
        parts = {
            "added": [f"{name}=={version}" for name, version in self.added.items()],
            "changed": [f"{name} {old} -> {new}" for name, (old, new) in self.changed.items()],
            "removed": self.removed,
            "files": self.files,
            "settings": self.assignments,
        }
        return "; ".join(f"{kind} {listed(items)}" for kind, items in parts.items() if items)

    def as_json(self) -> dict[str, Any]:
        changed = {name: {"from": old, "to": new} for name, (old, new) in self.changed.items()}
        return {**vars(self), "changed": changed}


def listed(items: Sequence[str], most: int = 12) -> str:
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def user_changes(prefix: Prefix) -> UserChanges:
    """Find the user's changes. This only reads files, so it works even if Python is missing."""
    record, have = Record.read(prefix.path), prefix.distributions()
    files = sorted(_their_files(prefix, list(have.values())))
    ours = record.installed(prefix.path)
    half_made = bool(record.link) and not (record.proven or record.created or ours)
    if record.installing or half_made:
        files = [name for name in files if not name.startswith(_INSTALLED_INTO)]
    if half_made or not prefix.has_packages:
        return UserChanges(files=tuple(files))
    seeds = {"pip"} if record.created else SEED_PACKAGES
    return UserChanges(
        {name: each.version for name, each in have.items() if name not in (*ours, *seeds)},
        {
            name: (version, have[name].version)
            for name, version in ours.items()
            if version and name in have and have[name].version != version
        },
        tuple(name for name, version in ours.items() if version and name not in have),
        tuple(files),
        variables.persisted(prefix),
    )


def _their_files(prefix: Prefix, packages: Sequence[Distribution]) -> Iterator[str]:
    # Each file's hash and size in each record that lists it, and when that record was written.
    recorded: dict[str, list[tuple[str, str, int]]] = {}
    for package in packages:
        written = _modified(str(package.info / "RECORD"))
        for path, (digest, size) in package.files.items():
            recorded.setdefault(path, []).append((digest, size, written))
    from_conda = conda_files(prefix.path)
    created = _modified(str(prefix.path / "pyvenv.cfg"))

    def is_theirs(path: str, name: str) -> bool:
        if _OURS.fullmatch(name):
            return False
        if name in from_conda and from_conda[name] == snapshot(prefix.path, [name])[name]:
            return False
        if path in recorded:
            size, modified = str(os.lstat(native.of_any_length(path)).st_size), _modified(path)
            untouched = any(not d or (s == size and modified <= t) for d, s, t in recorded[path])
            return not (untouched or has_hash(path, {digest for digest, _, _ in recorded[path]}))
        if _FROM_VIRTUALENV.fullmatch(name):
            return _modified(path) > created
        if name == native.PIP_CONFIG:
            return not UNEDITED_CONFIG.fullmatch((prefix.path / name).read_text("utf-8", "replace"))
        return not (name.endswith("/sitecustomize.py") and is_ours(prefix.path / name))

    top = native.of_any_length(prefix.path)
    for folder, folders, names in os.walk(top):
        links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
        for inside in (os.path.join(folder, name)[len(top) + 1 :] for name in (*names, *links)):
            name = inside.replace(os.sep, "/")
            try:
                if is_theirs(os.path.join(prefix.path, inside), name):
                    yield name
            except FileNotFoundError:
                continue  # Another run has just deleted it.


def _modified(path: str) -> int:
    path = native.of_any_length(path)
    return os.lstat(path).st_mtime_ns if os.path.lexists(path) else 0

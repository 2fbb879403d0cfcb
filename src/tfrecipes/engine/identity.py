"""Deciding whether an environment is the one that a plan would make.

Only the locks' contents, the Python and what the tool installed are compared. The plan's wording is
not, so an environment is recognised whichever release of the tool made it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_version

from tfrecipes.conda import install as conda
from tfrecipes.conda.locks import CondaPackage, find_lock, read_lock
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.records import Record, kept_lock, read_entries
from tfrecipes.model import ENV, CondaEnvironment, Environment, Install, Plan, Requirement
from tfrecipes.system.storage import key_of
from tfrecipes.tables import releases


@dataclass(frozen=True)
class Identity:
    """What a plan puts in its environment. Wheels that it builds are compared once they exist."""

    #: `X.Y`; empty for a conda prefix, whose lock pins its Python.
    python: str = ""
    #: The entries of each lock, in the order of their installs.
    locks: tuple[tuple[Requirement, ...], ...] = ()
    conda: tuple[CondaPackage, ...] = ()
    #: The user's packages on top of conda's.
    on_top: tuple[Requirement, ...] = ()

    @classmethod
    def of(cls, plan: Plan, lock_files: Mapping[Install, Path]) -> Identity:
        found = cls()
        for action in plan.actions():
            if isinstance(action, Environment) and action.at == ENV:
                found = replace(found, python=action.python)
            elif isinstance(action, Install) and action.into == ENV and action.lock is not None:
                entries = tuple(read_entries(lock_files[action]))
                found = replace(found, locks=(*found.locks, entries))
            elif isinstance(action, CondaEnvironment) and action.at == ENV:
                if lock := find_lock(action.lock):
                    found = replace(found, conda=read_lock(lock).packages)
                if action.extra:
                    found = replace(found, on_top=action.extra.items)
        return found

    @property
    def key(self) -> str:
        """A digest that records store, so its form must not change."""
        pins = []
        for lock in self.locks:
            pins.append([(entry.name, entry.version, sorted(entry.hashes)) for entry in lock])
        files = sorted(package.sha256 for package in self.conda)
        return key_of(self.python, pins, files, [line.text for line in self.on_top])

    def matches(self, prefix: Prefix) -> bool:
        """Return whether the tool installed exactly this in `prefix`, ignoring user changes."""
        if not prefix.has_packages or prefix.is_conda != bool(self.conda):
            return False
        if self.python not in ("", prefix.python_version):
            return False
        record = Record.read(prefix.path)
        installed = record.installed(prefix.path)
        wanted = self._entries_by_name()
        if self.conda:
            if not conda.holds(prefix.path, self.conda) or not self._is_on_top(installed):
                return False
        else:
            # No lock lists a package that was installed from a folder or a wheel file.
            local = {name for name, each in prefix.distributions().items() if each.is_local}
            if installed.keys() - wanted.keys() - local:
                return False
        kept = {(entry.name, entry.version): entry for entry in kept_lock(prefix.path)}
        for name, entries in wanted.items():
            if name in record.wheels:  # A wheel that the plan builds takes the pin's place.
                continue
            if not _is_installed(entries, installed.get(name), kept):
                return False
        return True

    def _entries_by_name(self) -> dict[str, list[Requirement]]:
        """Return each project's entries. A later lock's replace an earlier one's."""
        wanted = {}
        for lock in self.locks:
            in_this_lock: dict[str, list[Requirement]] = {}
            for entry in lock:
                in_this_lock.setdefault(entry.name, []).append(entry)
            wanted.update(in_this_lock)
        return wanted

    def _is_on_top(self, installed: dict[str, str]) -> bool:
        """Return whether the user's packages are installed, in versions that their lines allow."""
        for line in self.on_top:
            if not line.name or line.name in releases.DISTRIBUTIONS:
                continue
            if line.name in installed:
                allowed = SpecifierSet(line.specifier)
                if not allowed.contains(installed[line.name], prereleases=True):
                    return False
            elif ";" not in line.text:  # A marker may have left it out.
                return False
        return True


def _is_installed(
    entries: list[Requirement], version: str | None, kept: dict[tuple[str, str], Requirement]
) -> bool:
    """Return whether a project's pin is satisfied. With markers, a project can have several."""
    if version is None:  # A marker may have left it out, and a bare URL has no name to look for.
        return all(";" in entry.line or not entry.name for entry in entries)
    for entry in entries:
        if entry.version and canonicalize_version(entry.version) != canonicalize_version(version):
            continue
        # The lock that the environment keeps tells whether it came from the same files.
        before = kept.get((entry.name, entry.version))
        if before is None:
            return bool(entry.version)
        return before.line == entry.line or not set(before.hashes).isdisjoint(entry.hashes)
    return False

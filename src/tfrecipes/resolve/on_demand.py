"""Finding or making the hashed lock for an `Install` when no shipped lock fits."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tfrecipes.envs import pipconfig
from tfrecipes.envs.records import read_entries
from tfrecipes.machines.pythons import ensure_python
from tfrecipes.model import BadInput, Install, Lock, Machine, Requirement, Requirements
from tfrecipes.model.requirements import Header, blocks
from tfrecipes.model.targets import Target
from tfrecipes.resolve.locks import source_of
from tfrecipes.resolve.request import LockRequest
from tfrecipes.resolve.requirements import MAX_KB, is_unhashable
from tfrecipes.resolve.resolver import Resolver
from tfrecipes.resolve.tied_indexes import with_firm_ties
from tfrecipes.resolve.ties import indexes_in
from tfrecipes.system.credentials import unset_variables, with_stand_ins
from tfrecipes.system.home import cache, content_roots
from tfrecipes.system.storage import key_of, write_atomically
from tfrecipes.system.text import read_text
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tables import releases


def resolve(install: Install, machine: Machine, ctx: WorkContext) -> tuple[Path, list[str]]:
    """Return the user's own lock once it is checked, or make a lock and cache it by its inputs.

    The second result is a list of notes for the user.
    """
    if not isinstance(install.lock, Lock):
        return _users_lock(Path(str(install.lock))), []
    lock = install.lock
    extra = install.extra or Requirements("", ())
    bounds = tuple(source_of(lock).requirements())
    target = _target(lock, machine)
    shipped = shipped_pins(lock)
    prefer = tuple(f"{pin.name}=={pin.version}" for pin in shipped)
    request = LockRequest(lock, bounds, extra, prefer)
    path = cache("locks", _cache_key(request, target)) / f"{lock.row}.txt"
    if _is_whole(path) and not request.may_change:
        return path, []
    ctx.reporter.status(f"Resolving {lock.label} for Python {lock.python}")
    python = ensure_python(lock.python, ctx)
    resolver = Resolver(lock.python, target, python, ctx=ctx)
    shipped_names = {pin.name for pin in shipped}
    request = replace(request, user=with_firm_ties(extra, shipped_names, ctx, target))
    unhashable = [line for line in extra.items if is_unhashable(line)]
    pins = _without(unhashable, with_stand_ins(request.resolve(resolver)))
    write_atomically(path, Header(lock.python, target.platform, key_of(pins)).text() + pins)
    return path, _notes(pins, unhashable)


def _cache_key(request: LockRequest, target: Target) -> str:
    """Return the key of a cached lock. Any change to its form rebuilds users' environments."""
    user = request.user
    lines = [[line.text for line in user.items], [line.text for line in user.constraints]]
    default_index = [pipconfig.pip_settings().get("index-url"), os.environ.get("UV_INDEX_URL")]
    places = (user.options, user.ties, default_index)
    return key_of(request.wanted, request.lock.from_source, target, lines, places, request.prefer)


def _notes(pins: str, unhashable: Sequence[Requirement]) -> list[str]:
    """Say what a new lock leaves out."""
    variables = []
    for name in re.findall(r"\$\{(TFRECIPES_\w+)\}", pins):
        if name not in variables:
            variables.append(name)
    notes = []
    if variables:
        notes.append(
            f"The lock holds no password. To install it elsewhere, set {', '.join(variables)}."
        )
    if unhashable:
        notes.append(
            f"A folder or a repository has no hash, so the lock holds only the dependencies of"
            f" {', '.join(line.origin for line in unhashable)}."
        )
    return notes


def _without(lines: Sequence[Requirement], pins: str) -> str:
    """Return a resolver's output without the entries of these lines."""
    names = {line.name for line in lines}
    places = {re.split(r"[\[ ]", line.text.removeprefix("-e "))[0] for line in lines}
    kept = []
    for block in blocks(pins):
        words = block.split()
        # Such an entry starts `NAME @ PLACE`, `-e PLACE` or `PLACE`.
        if names.isdisjoint(words[:1]) and places.isdisjoint(words[:3]):
            kept.append(block)
    return "".join(kept)


def _target(lock: Lock, machine: Machine) -> Target:
    """Return the lock's target at this machine's OS version, which the user's packages may need."""
    target = Target.of(lock.python, lock.platform)
    if (machine.os, machine.arch) != (target.os, target.arch) or not machine.wheel_system:
        return source_of(lock).target()
    return replace(target, system=machine.wheel_system)


def _is_whole(path: Path) -> bool:
    """Return whether a cached lock still has the pins that its header was written for."""
    text = path.read_text("utf-8", "replace") if path.is_file() else ""
    _, _, rest = text.partition("# inputs: ")
    key, _, pins = rest.partition("\n")
    return key == key_of(pins)


class _Likeness(NamedTuple):
    """What a shipped lock shares with the wanted one. An earlier field outweighs a later one."""

    release: bool
    python: bool
    platform: bool
    recipe: bool


def shipped_pins(lock: Lock) -> list[Requirement]:
    """Return the pins of the nearest shipped lock: this one, or one of the same minor release."""
    release = lock.label.split("-")[0]
    series = ".".join(release.split(".")[:2])
    near = []
    for root in content_roots():
        for path in root.glob("constraints/*/*-py*.txt"):
            if path.name.startswith((f"{series}.", f"{series}-")) and ".conda." not in path.name:
                near.append(path)
    if not near:
        return []

    def likeness(path: Path) -> _Likeness:
        return _Likeness(
            release=f"{lock.label}-" in path.name,
            python=f"-py{lock.python}-" in path.name,
            platform=lock.platform in path.name,
            recipe=path.parent.name == lock.recipe,
        )

    entries = read_entries(max(sorted(near), key=likeness))
    return [entry for entry in entries if entry.name not in releases.DISTRIBUTIONS]


def _users_lock(path: Path) -> Path:
    """Check the user's lock, and return a UTF-8 copy that cannot change during the install."""
    text = with_stand_ins(read_text(path, "lock", max_kb=MAX_KB))
    entries = read_entries(path)
    loose = []
    for entry in entries:
        is_pinned = entry.version and entry.hashes
        if not is_pinned and "://" not in entry.line:
            loose.append(entry.line.split()[0])
    if loose:
        raise BadInput(
            f"{path} is not a lock: {', '.join(loose[:5])} has no exact version with a hash.",
            "Pass it as --requirements, and add --export FILE to get a lock.",
        )
    places = [*(entry.line for entry in entries), *indexes_in(text).values()]
    if unset := unset_variables(" ".join(places)):
        raise BadInput(
            f"{path} needs the variable {unset[0]}, which is not set.",
            "Set it. A login is user:password, with any / @ # ? percent-encoded.",
        )
    copy = cache("locks", key_of(text)) / path.name
    write_atomically(copy, text)
    return copy

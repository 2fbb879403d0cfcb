"""Finding or making the hashed lock for an `Install` when no shipped lock fits."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfrecipes.envs import pipconfig
from tfrecipes.envs.records import read_entries
from tfrecipes.machines.pythons import ensure_python
from tfrecipes.model import BadInput, Install, Lock, Machine, Requirement, Requirements
from tfrecipes.model.requirements import Header, blocks
from tfrecipes.model.targets import Target
from tfrecipes.resolve.request import LockRequest
from tfrecipes.resolve.requirements import MAX_KB, is_unhashable
from tfrecipes.resolve.resolver import Resolver
from tfrecipes.resolve.sources import source_of
from tfrecipes.resolve.tied_indexes import settled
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
    lock, extra = install.lock, install.extra or Requirements("", ())
    wanted = tuple(source_of(lock).requirements())
    target = _target(lock, machine)
    shipped = shipped_pins(lock)
    request = LockRequest(lock, wanted, extra, tuple(f"{x.name}=={x.version}" for x in shipped))
    index = [pipconfig.pip_settings().get("index-url"), os.environ.get("UV_INDEX_URL")]
    lines = [[line.text for line in part] for part in (extra.items, extra.constraints)]
    places = (extra.options, extra.ties, index)
    key = key_of(wanted, lock.from_source, target, lines, places, request.prefer)
    path = cache("locks", key) / f"{lock.row}.txt"
    if _is_whole(path) and not request.may_change:
        return path, []
    ctx.reporter.status(f"Resolving {lock.label} for Python {lock.python}")
    python = ensure_python(lock.python, ctx)
    resolver = Resolver(lock.python, target, python, ctx=ctx)
    request = replace(request, user=settled(extra, {x.name for x in shipped}, ctx, target))
    apart = [line for line in extra.items if is_unhashable(line)]
    pins = _without(apart, with_stand_ins(request.resolve(resolver)))
    write_atomically(path, Header(lock.python, target.platform, key_of(pins)).text() + pins)
    notes = []
    if hidden := dict.fromkeys(re.findall(r"\$\{(TFRECIPES_\w+)\}", pins)):
        notes.append(
            f"The lock holds no password. To install it elsewhere, set {', '.join(hidden)}."
        )
    if apart:
        notes.append(
            f"A folder or a repository has no hash, so the lock holds only the dependencies of"
            f" {', '.join(line.origin for line in apart)}."
        )
    return path, notes


def _without(lines: Sequence[Requirement], pins: str) -> str:
    """Return a resolver's output without the entries of these lines."""
    names = {line.name for line in lines}
    places = {re.split(r"[\[ ]", line.text.removeprefix("-e "))[0] for line in lines}
    return "".join(
        block
        for block in blocks(pins)
        if names.isdisjoint(block.split()[:1]) and places.isdisjoint(block.split()[:3])
    )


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


def shipped_pins(lock: Lock) -> list[Requirement]:
    """Return the pins of the nearest shipped lock: this one, or one of the same minor release."""
    series = ".".join(lock.label.split("-")[0].split(".")[:2])
    paths = (path for root in content_roots() for path in root.glob("constraints/*/*-py*.txt"))
    near = [
        path
        for path in sorted(paths)
        if path.name.startswith((f"{series}.", f"{series}-")) and ".conda." not in path.name
    ]

    def likeness(path: Path) -> tuple[bool, ...]:
        parts = (f"{lock.label}-", f"-py{lock.python}-", lock.platform)
        return (*(part in path.name for part in parts), path.parent.name == lock.recipe)

    entries = read_entries(max(near, key=likeness)) if near else []
    return [entry for entry in entries if entry.name not in releases.DISTRIBUTIONS]


def _users_lock(path: Path) -> Path:
    """Check the user's lock, and return a UTF-8 copy that cannot change during the install."""
    text = with_stand_ins(read_text(path, "lock", max_kb=MAX_KB))
    loose = [
        entry.line.split()[0]
        for entry in read_entries(path)
        if "://" not in entry.line and not (entry.version and entry.hashes)
    ]
    if loose:
        raise BadInput(
            f"{path} is not a lock: {', '.join(loose[:5])} has no exact version with a hash.",
            "Pass it as --requirements, and add --export FILE to get a lock.",
        )
    places = [*(entry.line for entry in read_entries(path)), *indexes_in(text).values()]
    if unset := unset_variables(" ".join(places)):
        raise BadInput(
            f"{path} needs the variable {unset[0]}, which is not set.",
            "Set it. A login is user:password, with any / @ # ? percent-encoded.",
        )
    copy = cache("locks", key_of(text)) / path.name
    write_atomically(copy, text)
    return copy

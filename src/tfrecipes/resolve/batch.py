"""Compiling or checking many locks, pip's and conda's alike. One failure does not stop the rest."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Union

from tfrecipes.model import BadInput, CondaLock, Lock, Problem, RecipesError, StepFailed
from tfrecipes.resolve import conda_locks
from tfrecipes.resolve.locks import Source, check_offline, compile_lock, find_sources, prove, strays
from tfrecipes.system.work_context import WorkContext

#: A row that is a `Path` is a file in `constraints` that no recipe uses.
Row = Union[Source, CondaLock, Path]


@dataclass(frozen=True)
class Outcome:
    """How compiling or checking one row ended."""

    name: str
    result: str
    problems: tuple[Problem, ...] = ()


def _name(row: Row) -> str:
    """Return `FOLDER/ROW`."""
    if isinstance(row, CondaLock):
        return f"{row.recipe}/{row.row}.conda"
    if isinstance(row, Source):
        return row.name
    return f"{row.parent.name}/{row.name}"


def _folder(row: Row) -> str:
    return _name(row).partition("/")[0]


def select(locks: Sequence[Lock], folder: str, part: str) -> list[Row]:
    """Return the rows in `folder`, or in all, that match `part`. `tf2.1` excludes `tf2.10`."""
    sources = find_sources(locks)
    rows: list[Row] = [*sources, *conda_locks.find(), *strays(sources)]
    folders = sorted({_folder(row) for row in rows})
    if folder and folder not in folders:
        raise BadInput(f"{folder!r} has no locks.", f"Choose from: {', '.join(folders)}.")
    if folder:
        rows = [row for row in rows if _folder(row) == folder]
    pattern = re.escape(part)
    if part[-1:].isdigit():  # tf2.1 must not match tf2.10.
        pattern += r"(?!\d)"
    chosen = [row for row in rows if re.search(pattern, _name(row).partition("/")[2])]
    if not chosen:
        raise BadInput(f"No row holds {part!r}.", f"Choose from: {', '.join(map(_name, rows))}.")
    return chosen


def compile_all(rows: Sequence[Row], *, upgrade: bool, ctx: WorkContext) -> list[Outcome]:
    def compile_one(row: Source | CondaLock) -> str:
        if isinstance(row, CondaLock):
            conda_locks.compile_lock(row, upgrade=upgrade, ctx=ctx)
            return "in step"
        changed = compile_lock(row, upgrade=upgrade, ctx=ctx)
        return "written" if changed else "unchanged"

    return [_attempt(row, compile_one, ctx) for row in rows]


def check_all(rows: Sequence[Row], *, offline: bool, ctx: WorkContext) -> list[Outcome]:
    def check_one(row: Source | CondaLock) -> str:
        if isinstance(row, CondaLock):
            problems = conda_locks.check(row, offline=offline, ctx=ctx)
        else:
            problems = check_offline(row)
        if problems:
            raise StepFailed.of(problems)
        if isinstance(row, Source) and not offline:
            prove(row, ctx=ctx)
        return "in step" if offline else "complete"

    return [_attempt(row, check_one, ctx) for row in rows]


def _attempt(row: Row, work: Callable[[Source | CondaLock], str], ctx: WorkContext) -> Outcome:
    name = _name(row)
    if isinstance(row, Path):
        fix = "Delete it, or add it to its recipe's `locks`."
        return Outcome(name, "stray", (Problem(f"No recipe uses {row}.", fix),))
    try:
        with ctx.reporter.step("lock", name):
            return Outcome(name, work(row))
    except RecipesError as error:
        return Outcome(name, "FAILED", error.problems)

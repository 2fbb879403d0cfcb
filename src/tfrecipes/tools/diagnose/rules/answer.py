"""What a rule returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from tfrecipes.model import Problem
from tfrecipes.tables import releases


@dataclass(frozen=True)
class Answer:
    """A computed finding. Give it a `check` if it is one of several possible causes."""

    finding: Problem
    #: The catalogue's kinds that it says more exactly, or shows to be wrong here.
    replaces: tuple[str, ...] = ()
    #: True if it holds only where the catalogue finds no error, as for any missing module.
    is_fallback: bool = False
    #: True if it ranks after other errors, because the program may go on.
    minor: bool = False


def error(kind: str, cause: str, fix: str, evidence: str, check: str = "") -> Problem:
    return Problem(cause, fix, kind=kind, evidence=evidence, check=check)


def spans(minors: Sequence[str]) -> str:
    """Return TensorFlow minors in words, such as `1.15 and 2.3 to 2.8`."""
    every = releases.minors()
    runs = [list(run) for inside, run in groupby(every, minors.__contains__) if inside]
    words = []
    for run in runs:
        if len(run) == 1:
            words.append(run[0])
        else:
            words.append(
                f"{run[0]} and later" if run[-1] == every[-1] else f"{run[0]} to {run[-1]}"
            )
    return " and ".join(words)

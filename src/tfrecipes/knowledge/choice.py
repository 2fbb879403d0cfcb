"""The one chooser of a release and its Python.

A caller lists a `Candidate` for each pair that the user would accept, and takes the `best`. One
with evidence of its own, such as a project's code, can weigh that first and `Score.of` after it.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from tfrecipes.model import minor, version_tuple
from tfrecipes.tables import releases


@dataclass(frozen=True)
class Candidate:
    """A release on a Python, and what is known of the pair on one machine.

    A fact that is left at its default for every candidate has no effect on the choice.
    """

    release: str
    #: `X.Y`; empty if the Python is not part of the choice.
    python: str = ""
    #: The recipe can provide it, and the machine's system and CPU can run it.
    runs: bool = True
    #: False for a GPU build whose needs the machine does not meet.
    drives_gpu: bool = True
    #: How many of the user's pins are known not to work with the pair.
    unsuitable_pins: int = 0
    #: The user named a range of releases, or a Python.
    is_requested: bool = False
    #: The position of its lock among the recipe's shipped ones; None if it has none.
    lock_position: int | None = None
    python_is_installed: bool = False


@dataclass(frozen=True, order=True)
class Score:
    """How well a candidate suits a machine. Higher is better, and the first difference decides."""

    #: A GPU build is of no use unless it can drive the card.
    drives_gpu: bool
    #: One that cannot run is chosen only as a last resort, so that its refusal can say why.
    runs: bool
    #: Minus the number of unsuitable pins, each of which could fail the install.
    suits_pins: int
    #: A user who names a range or a Python gets the newest minor release that it allows, even if
    #: that takes a new Python. It is empty if the user named neither.
    requested_minor: tuple[int, ...]
    #: A user who names neither is spared the download of a Python.
    default_python_is_installed: bool
    #: A shipped lock needs no resolving, and has evidence behind it.
    has_shipped_lock: bool
    #: Within a requested minor release, too, an installed Python saves a download.
    python_is_installed: bool
    #: A newer release has more fixes.
    release: tuple[int, ...]
    #: Minus the lock's position: a recipe lists the lock that it prefers first.
    lock_preference: int
    #: A newer Python is supported for longer.
    python: tuple[int, ...]

    @classmethod
    def of(cls, candidate: Candidate) -> Score:
        if candidate.is_requested:
            requested_minor = version_tuple(minor(candidate.release))
            default_python_is_installed = False
        else:
            requested_minor = ()
            default_python_is_installed = candidate.python_is_installed
        return cls(
            drives_gpu=candidate.drives_gpu,
            runs=candidate.runs,
            suits_pins=-candidate.unsuitable_pins,
            requested_minor=requested_minor,
            default_python_is_installed=default_python_is_installed,
            has_shipped_lock=candidate.lock_position is not None,
            python_is_installed=candidate.python_is_installed,
            release=releases.sort_key(candidate.release),
            lock_preference=-(candidate.lock_position or 0),
            python=version_tuple(candidate.python),
        )


def best(candidates: Iterable[Candidate]) -> Candidate:
    """Return the candidate with the highest score. There must be at least one."""
    return max(candidates, key=Score.of)

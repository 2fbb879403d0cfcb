"""Medians and their intervals, from ranks alone, because timings are skewed and have outliers."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

#: A ratio's interval must be this far from 1 to count as a difference.
MARGIN = 1.02


@dataclass(frozen=True)
class Estimate:
    """A value and an interval around it."""

    value: float
    low: float
    high: float
    #: The interval's real coverage. With few samples it is below the level that was asked for.
    confidence: float


def median(samples: Sequence[float], level: float = 0.95) -> Estimate:
    """Return the median and its confidence interval.

    The interval is the narrowest pair of order statistics that contains the true median at this
    level.
    """
    ordered, count = sorted(samples), len(samples)
    chances = [math.comb(count, below) / 2**count for below in range(count + 1)]
    return _interval(ordered, chances, level)


def speedup(before: Sequence[float], after: Sequence[float], level: float = 0.95) -> Estimate:
    """Return the ratio of the medians, with the interval that the Mann-Whitney test gives."""
    ratios = sorted(old / new for old in before for new in after)
    orders = math.comb(len(before) + len(after), len(after))
    chances = [ways / orders for ways in _orders_by_wins(len(before), len(after))]
    spread = _interval(ratios, chances, level)
    value = statistics.median(before) / statistics.median(after)
    return Estimate(value, min(spread.low, value), max(spread.high, value), spread.confidence)


def verdict(ratio: Estimate, level: float = 0.95) -> str:
    if ratio.confidence < level - 1e-9:
        return "too few runs to tell"
    if ratio.low > MARGIN:
        return "faster"
    return "slower" if ratio.high < 1 / MARGIN else "no measurable difference"


def _interval(ordered: list[float], chances: list[float], level: float) -> Estimate:
    """Return the estimate whose interval is the narrowest that reaches `level`.

    `chances[k]` is the probability that exactly k of the values lie below the true one.
    """
    skipped, tail = 0, chances[0]
    while 2 * (tail + chances[skipped + 1]) <= 1 - level + 1e-12:
        skipped += 1
        tail += chances[skipped]
    middle = statistics.median(ordered)
    return Estimate(middle, ordered[skipped], ordered[-1 - skipped], 1 - 2 * tail)


@cache
def _orders_by_wins(ours: int, theirs: int) -> tuple[int, ...]:
    """Count the orderings of two groups in which ours comes first in 0, 1, 2... of the pairs."""
    if not ours or not theirs:
        return (1,)
    leading = (0,) * theirs + _orders_by_wins(ours - 1, theirs)
    trailing = _orders_by_wins(ours, theirs - 1) + (0,) * ours
    return tuple(a + b for a, b in zip(leading, trailing))

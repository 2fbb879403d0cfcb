"""The intervals of a time, and of the ratio of two times."""

from __future__ import annotations

import math
import statistics
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

#: A ratio's interval must be this far from 1 to count as a difference.
MARGIN = 1.02
#: Two pairs can agree by chance, and then show no spread.
FEWEST_PAIRS = 3

# The verdicts on a ratio, as reports show them.
FASTER = "faster"
SLOWER = "slower"
NO_DIFFERENCE = "no measurable difference"
TOO_FEW_RUNS = "too few runs to tell"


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
    ordered = sorted(samples)
    count = len(ordered)
    # The probability that exactly this many samples lie below the true median.
    chances = [math.comb(count, below) / 2**count for below in range(count + 1)]
    # Drop a sample from each end, for as long as the two tails stay within what the level allows.
    dropped = 0
    tail = chances[0]
    while 2 * (tail + chances[dropped + 1]) <= 1 - level + 1e-12:
        dropped += 1
        tail += chances[dropped]
    middle = statistics.median(ordered)
    return Estimate(middle, ordered[dropped], ordered[-1 - dropped], 1 - 2 * tail)


def speedup(before: Sequence[float], after: Sequence[float], level: float = 0.95) -> Estimate:
    """Return the geometric mean of each pair's ratio, with the paired t test's interval.

    The runs of a pair are neighbours in time, so whatever slows the machine cancels in their ratio.
    """
    logs = [math.log(old / new) for old, new in zip(before, after)]
    mean = statistics.fmean(logs)
    if len(logs) < FEWEST_PAIRS:
        return Estimate(math.exp(mean), math.exp(min(logs)), math.exp(max(logs)), 0)
    reach = student(level, len(logs) - 1) * statistics.stdev(logs) / math.sqrt(len(logs))
    return Estimate(math.exp(mean), math.exp(mean - reach), math.exp(mean + reach), level)


@cache
def student(level: float, freedom: int) -> float:
    """Return the t for which Student's distribution has `level` of its weight between -t and t."""
    # With t = sqrt(freedom) * tan(angle), the density is a power of the angle's cosine.
    slices = 20_000
    angles = [(index + 0.5) * math.pi / 2 / slices for index in range(slices)]
    weights = list(accumulate(math.cos(angle) ** (freedom - 1) for angle in angles))
    return math.sqrt(freedom) * math.tan(angles[bisect(weights, level * weights[-1])])


def verdict(ratio: Estimate, level: float = 0.95) -> str:
    """Say what the interval of a speedup shows."""
    if ratio.confidence < level - 1e-9:
        return TOO_FEW_RUNS
    if ratio.low > MARGIN:
        return FASTER
    if ratio.high < 1 / MARGIN:
        return SLOWER
    return NO_DIFFERENCE

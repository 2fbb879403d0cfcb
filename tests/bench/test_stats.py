"""The intervals hold what they claim to, on timings as skewed as real ones."""

import itertools
import random

import pytest

from tfrecipes.bench import stats
from tfrecipes.bench.results import interleaved
from tfrecipes.bench.tune.per_environment import LEVEL


def timing(noise, median=1.0):
    """Log-normal, and now and then three times as long."""
    return median * noise.lognormvariate(0, 0.2) * (3 if noise.random() < 0.05 else 1)


@pytest.mark.parametrize(
    ("count", "low", "high", "confidence"),
    [(1, 1, 1, 0), (3, 1, 3, 0.75), (6, 1, 6, 0.96875), (10, 2, 9, 0.97852), (20, 6, 15, 0.95861)],
)
def test_a_medians_interval_is_the_sign_tests(count, low, high, confidence):
    found = stats.median(list(range(count, 0, -1)))
    assert (found.value, found.low, found.high) == ((count + 1) / 2, low, high)
    assert found.confidence == pytest.approx(confidence, abs=1e-5)


@pytest.mark.parametrize(("ours", "theirs"), [(4, 4), (6, 6), (3, 7)])
def test_a_ratios_confidence_is_exact(ours, theirs):
    times = [2.0**power for power in range(ours + theirs)]
    found = [
        stats.speedup(before, [time for time in times if time not in before])
        for before in itertools.combinations(times, ours)
    ]
    covered = sum(ratio.low < 1 < ratio.high for ratio in found) / len(found)
    assert covered == pytest.approx(found[0].confidence)
    assert covered >= 0.95


def verdicts(gain, repeats, level=0.95, drift=0.0):
    noise = random.Random(0)
    for _ in range(1000):
        before, after, slowing = [], [], itertools.count()
        for turn in range(repeats):
            for samples, median in interleaved([(before, gain), (after, 1.0)], turn):
                samples.append(timing(noise, median) * (1 + drift) ** next(slowing))
        yield stats.verdict(stats.speedup(before, after, level), level)


@pytest.mark.parametrize("drift", [0, 0.1])
def test_equals_seldom_differ_even_as_the_machine_slows(drift):
    assert sum(v != "no measurable difference" for v in verdicts(1, 6, drift=drift)) < 50


@pytest.mark.parametrize("pairs", [3, 12])
def test_a_winner_with_no_real_gain_is_seldom_confirmed(pairs):
    assert sum(verdict == "faster" for verdict in verdicts(1, pairs, LEVEL)) < 55


def test_a_real_difference_is_found():
    assert sum(verdict == "faster" for verdict in verdicts(2, 6)) > 700
    assert sum(verdict == "slower" for verdict in verdicts(0.5, 6)) > 700


def test_few_runs_or_a_tiny_gap_claim_nothing():
    assert stats.verdict(stats.speedup([9, 10, 11], [1, 2, 3])) == "too few runs to tell"
    assert stats.verdict(stats.speedup([101] * 9, [100] * 9)) == "no measurable difference"

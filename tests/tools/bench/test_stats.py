"""The intervals hold what they claim to, on timings as skewed as real ones."""

import itertools
import random

import pytest

from tfrecipes.tools.bench import stats
from tfrecipes.tools.bench.results import interleaved
from tfrecipes.tools.bench.tune.per_environment import LEVEL, MAX_PAIRS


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


@pytest.mark.parametrize(
    ("level", "freedom", "t"), [(0.95, 2, 4.303), (0.95, 29, 2.045), (0.98, 5, 3.365)]
)
def test_students_t_is_that_of_the_tables(level, freedom, t):
    assert stats.student(level, freedom) == pytest.approx(t, rel=1e-3)


def test_pairs_show_a_gain_that_the_machines_drift_would_hide():
    ratio = stats.speedup([8.93, 7.18, 12.89], [4.41, 3.02, 7.19], LEVEL)
    assert stats.verdict(ratio, LEVEL) == "faster"
    assert ratio.value == pytest.approx(2.05, abs=0.01)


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


def test_a_winner_with_no_real_gain_is_seldom_confirmed_however_long_it_is_tried():
    noise, confirmed = random.Random(0), 0
    for _ in range(300):
        before, after = ([timing(noise) for _ in range(MAX_PAIRS)] for _ in "ab")
        ratios = (stats.speedup(before[:n], after, LEVEL) for n in range(3, MAX_PAIRS + 1))
        confirmed += any(stats.verdict(ratio, LEVEL) == "faster" for ratio in ratios)
    assert confirmed <= 15


def test_a_real_difference_is_found():
    assert sum(verdict == "faster" for verdict in verdicts(2, 6)) > 700
    assert sum(verdict == "slower" for verdict in verdicts(0.5, 6)) > 700


def test_few_runs_or_a_tiny_gap_claim_nothing():
    assert stats.verdict(stats.speedup([9, 10], [1, 2])) == "too few runs to tell"
    assert stats.verdict(stats.speedup([101] * 9, [100] * 9)) == "no measurable difference"

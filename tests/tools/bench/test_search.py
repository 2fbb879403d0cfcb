"""Which settings are tried, and whether the search finds the best on a simulated noisy machine."""

import math
import random
from dataclasses import replace
from pathlib import Path

import pytest

from support.speed import survey
from tfrecipes.machines.lookup import machine_for
from tfrecipes.tools.bench.runner import RunFailed, Sample
from tfrecipes.tools.bench.settings import DEFAULTS, INTRA_OP, ONEDNN, POOL, Settings, Workload
from tfrecipes.tools.bench.tune.search import OutOfTime, Search, loss_mismatch, search_space

MACHINE = replace(machine_for("linux-cpu"), cores=2, cpu_features=frozenset({"avx2"}))
LOSSES = (0.5, 0.1)


def space(machine=MACHINE, model="mlp", mixed=False, **facts):
    return search_space(survey(**facts), machine, Workload(model), mixed_precision=mixed)


def offered(*args, **keywords):
    return " ".join(str(s) for values in space(*args, **keywords).values.values() for s in values)


def test_only_what_the_release_and_the_machine_support_is_tried():
    for word in ("steps_per_execution=128", "jit_compile=True", f"{ONEDNN}=1", "auto_jit", POOL):
        assert word in offered()
    assert f"{ONEDNN}=0" in offered(onednn=True)
    old = offered(tensorflow="2.3.4", compile_parameters=("experimental_steps_per_execution",))
    assert "experimental_steps_per_execution" in old
    assert ONEDNN not in old and "jit_compile" not in old
    assert "THREADS" not in offered(replace(MACHINE, cores=1))
    assert "steps_per" not in offered(model="matmul")
    metal = offered(machine_for("m1"), apple=True, device="gpu", devices=("gpu", "cpu"))
    assert "cpu" in metal.split() and "jit" not in metal and ONEDNN not in metal


def test_a_small_model_opens_with_fused_steps_on_one_thread_even_on_a_busy_machine():
    opening = Settings.joining(space(steps=8, flops=52e6).first_guess.values())
    assert str(opening) == f"steps_per_execution=8, {INTRA_OP}=1"
    assert not space(steps=8, flops=43e9).first_guess


def test_mixed_precision_needs_the_flag_and_the_hardware():
    modern = replace(MACHINE, cpu_features=frozenset({"avx512_bf16"}))
    assert "float16" not in offered(modern)
    assert "mixed_bfloat16" in offered(modern, mixed=True)
    assert "mixed_float16" in offered(mixed=True, device="gpu")
    assert "float16" not in offered(mixed=True)
    assert "no bfloat16 instructions" in space(mixed=True).notes[0]
    assert "2.4 or later" in space(modern, mixed=True, tensorflow="2.1.0").notes[0]


def cost(settings):
    """Fewer threads help only once Python's share is gone. oneDNN helps; the rest hurts."""
    env, compile = dict(settings.env), dict(settings.compile)
    fused = "steps_per_execution" in compile
    ms = 3.0 * (0.7 if fused else 1) * (0.6 if fused and INTRA_OP in env else 1)
    return ms * (0.8 if ONEDNN in env else 1) * (2 if "jit" in str(settings) else 1)


def search(seed=0, runs=28, fault=lambda settings: None):
    noise, calls = random.Random(seed), []

    def measure(settings, cutoff_ms):
        if len(calls) == runs:
            raise OutOfTime
        calls.append(settings)
        return fault(settings) or Sample(cost(settings) * noise.lognormvariate(0, 0.1), 7, LOSSES)

    found = Search(space(), measure(DEFAULTS, 0), measure)
    found.run()
    return found, calls


def test_the_best_settings_are_found_through_noise():
    costs = [cost(search(seed)[0].leader.settings) for seed in range(200)]
    assert sum(ms == pytest.approx(3 * 0.7 * 0.6 * 0.8) for ms in costs) >= 180
    assert max(costs) < 3 / 2.2


def test_the_first_candidate_already_has_most_of_the_gain():
    assert cost(search(runs=2)[0].leader.settings) < 3 / 2.2


def test_losers_get_one_run():
    def slow_xla(settings):
        return Sample(30, 7, LOSSES) if "jit" in str(settings) else None

    for seed in range(20):
        _, calls = search(seed, runs=100, fault=slow_xla)
        assert sum("jit" in str(settings) for settings in calls) == len(space().values["xla"])


@pytest.mark.parametrize("losses", [(0.5, 0.5), (0.5, math.nan), (0.5, 0.0), ()])
def test_a_quick_candidate_that_learns_otherwise_never_wins(losses):
    found, _ = search(fault=lambda s: Sample(0.1, 7, losses) if ONEDNN in str(s) else None)
    assert ONEDNN not in str(found.leader.settings)
    assert any("loss" in trial.rejected for trial in found.candidates.values())


def test_rounding_and_dropout_are_not_a_loss_mismatch():
    assert loss_mismatch(Sample(1, 1, (0.52, 0.11)), [Sample(1, 1, LOSSES)]) == ""
    slow = [Sample(1, 1, (2.30, 2.25))]
    assert loss_mismatch(Sample(1, 1, (2.30, 2.26)), slow) == ""
    assert "2.3," in loss_mismatch(Sample(1, 1, (2.30, 2.30)), slow)


def test_a_crash_costs_only_its_candidate_unless_it_is_the_baseline():
    def crashing(word):
        def fault(settings):
            if word in str(settings):
                raise RunFailed("It crashed.", "killed", Path("log"))

        return fault

    found, _ = search(fault=crashing(ONEDNN))
    assert cost(found.leader.settings) == pytest.approx(3 * 0.7 * 0.6)
    assert "killed" in [trial.rejected for trial in found.candidates.values()]
    with pytest.raises(RunFailed):
        Search(space(), Sample(3, 7), lambda s, _: crashing("defaults")(s) or Sample(1, 7)).run()


def test_keras_lines_are_python():
    settings = Settings(compile=(("jit_compile", True),), precision="mixed_bfloat16", device="cpu")
    code = "\n".join(settings.keras_lines())
    compile(code, "lines", "exec")
    assert "model.compile(..., jit_compile=True)" in code and '"mixed_bfloat16"' in code

"""install-cuda's plan. No GPU is needed, and none has run it."""

from dataclasses import replace

import pytest

from support.program import ROOT
from support.releases import pins
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.engine.choosing import choose_recipe
from tfrecipes.knowledge.profiles import PROFILES
from tfrecipes.locking.requirements import read_requirements
from tfrecipes.model import Install, Smoke

NVIDIA = PROFILES["linux-nvidia"]


def with_gpu(**changes):
    return replace(NVIDIA, gpus=(replace(NVIDIA.gpus[0], **changes),))


def action(kind, machine, **options):
    plan = catalogue().plan("install-cuda", machine, options)
    assert not plan.refusals()
    return next(action for action in plan.actions() if isinstance(action, kind))


@pytest.mark.parametrize(("python", "tf"), [("3.9", "2.20.0"), ("3.12", "2.22.0")])
def test_the_shipped_lock_brings_cuda_and_the_proof_needs_the_gpu(python, tf):
    row = action(Install, NVIDIA, python=python).lock.row
    found = pins(ROOT / "constraints" / "install-cuda" / f"{row}.txt")
    assert found["tensorflow"] == tf
    assert {"nvidia-cudnn-cu12", "nvidia-cublas-cu12", "nvidia-cuda-nvcc-cu12"} <= found.keys()
    assert action(Smoke, NVIDIA, python=python).device == "gpu"


def test_an_older_gpu_gets_the_last_release_that_has_kernels_for_it():
    assert action(Install, with_gpu(compute_capability="5.2")).lock.label == "tf2.16.2"


@pytest.mark.parametrize(
    ("machine", "options", "why"),
    [
        (with_gpu(driver="470.256.02"), {}, "its driver is 470.256.02"),
        (with_gpu(driver=""), {}, "no driver answers"),
        (with_gpu(compute_capability="3.7"), {}, "has 3.7"),
        (with_gpu(compute_capability="5.2"), {"tf": "2.20"}, "Pass --tf 2.16"),
        (NVIDIA, {"tf": "2.4"}, "need a system CUDA"),
        (NVIDIA, {"python": "3.8"}, "need a system CUDA"),
        (replace(NVIDIA, disk_free_gb=5), {}, "5.0 GB are free"),
    ],
)
def test_a_gpus_owner_gets_a_cpu_build_only_with_the_reason(machine, options, why):
    assert choose_recipe(machine, options) == "install-cpu"
    assert why in " ".join(catalogue().plan("install-cpu", machine, options).notes)


@pytest.mark.parametrize("recipe", ["install-cpu", "install-cuda"])
def test_a_lock_goes_to_the_recipe_that_made_it(recipe):
    lock = read_requirements(ROOT / "constraints" / recipe / "tf2.22.0-py3.12-linux-x86_64.txt")
    assert choose_recipe(NVIDIA, {"lock": lock}) == recipe


@pytest.mark.needs("linux")
def test_an_old_driver_is_refused_before_anything_is_fetched(cli, home, tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Tesla T4, 15360, 470.256.02, 7.5'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    done = cli("install-cuda", env={"PATH": f"{tmp_path}:/usr/bin:/bin"})
    assert done.returncode == 3
    assert "525.60.13 or later for the Tesla T4" in done.stderr
    assert not home.exists()

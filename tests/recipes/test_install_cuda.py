"""install-cuda's plan. No GPU is needed, and none has run it."""

from dataclasses import replace

import pytest

from support.engine import choose_recipe
from support.program import ROOT
from support.releases import pins
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.model import Install, SetVariables, Smoke
from tfrecipes.resolve.requirements import read_requirements
from tfrecipes.tables.profiles import PROFILES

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
        (with_gpu(driver="470.256.02"), {"tf": "2.20"}, "Or pass --tf 2.14"),
        (with_gpu(driver=""), {}, "no driver answers"),
        (with_gpu(compute_capability="3.0"), {}, "No release can"),
        (with_gpu(compute_capability="5.2"), {"tf": "2.20"}, "Pass --tf 2.16"),
        (NVIDIA, {"tf": "1.15"}, "Pass --tf 2.4"),
        (with_gpu(compute_capability="12.0"), {"tf": "2.16"}, "Pass --tf 2.22"),
        (replace(with_gpu(driver="440.1"), os_version="Ubuntu on WSL 2"), {}, "in Windows"),
        (replace(with_gpu(compute_capability="5.2"), os_version="Ubuntu on WSL 2"), {}, "Pascal"),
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


def test_the_xla_articles_release_gets_the_gpu():
    assert choose_recipe(NVIDIA, {"tf": "2.4"}) == "install-cuda"


@pytest.mark.parametrize(
    ("capability", "cudnn"), [("6.1", "9.10"), ("7.0", "9.10"), ("7.5", "9.29")]
)
def test_a_card_before_turing_gets_a_cudnn_with_its_kernels(capability, cudnn):
    row = action(Install, with_gpu(compute_capability=capability)).lock.row
    found = pins(ROOT / "constraints" / "install-cuda" / f"{row}.txt")
    assert found["nvidia-cudnn-cu12"].startswith(cudnn)


def test_a_lock_for_a_later_card_is_refused():
    path = ROOT / "constraints" / "install-cuda" / "tf2.22.0-py3.12-linux-x86_64.txt"
    plan = catalogue().plan(
        "install-cuda", with_gpu(compute_capability="6.1"), {"lock": read_requirements(path)}
    )
    assert "too late a cuDNN" in plan.refusals()[0].cause


def test_a_card_that_the_release_cannot_drive_is_hidden():
    machine = replace(NVIDIA, gpus=(*with_gpu(compute_capability="5.2").gpus, *NVIDIA.gpus))
    assert action(Install, machine).lock.label == "tf2.22.0"
    assert action(SetVariables, machine).variables["CUDA_VISIBLE_DEVICES"] == "1"


def test_a_slow_first_start_is_announced():
    plan = catalogue().plan("install-cuda", with_gpu(compute_capability="9.0"), {"tf": "2.10"})
    assert "PTX" in " ".join(plan.notes)
    assert "PTX" not in " ".join(catalogue().plan("install-cuda", NVIDIA, {"tf": "2.10"}).notes)


def test_an_old_driver_gets_no_ptxas_whose_output_it_cannot_load():
    machine = with_gpu(compute_capability="6.1", driver="418.87")
    assert action(Install, machine, tf="2.3").without == ("nvidia-cuda-nvcc-cu11",)


@pytest.mark.needs("linux")
def test_an_old_driver_is_refused_before_anything_is_fetched(cli, home, tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Tesla T4, 15360, 470.256.02, 7.5'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    done = cli("install-cuda", "--tf", "2.20", env={"PATH": f"{tmp_path}:/usr/bin:/bin"})
    assert done.returncode == 3
    assert "525.60.13 or later for the Tesla T4" in done.stderr
    assert not home.exists()

"""What `setup` installs on each machine, and that `doctor` recommends the same."""

from dataclasses import replace

import pytest

from support.engine import choose_recipe
from tfrecipes.cli.machine_report import machine_report
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.model import Gpu, Unsupported
from tfrecipes.tables.profiles import PROFILES

CHOICES = {
    "m1": "install-metal",
    "m1-rosetta": None,
    "m1-big-sur": "install-mlcompute",
    "m4": "install-metal",
    "intel-mac": "install-metal",
    "high-sierra-cuda": "install-cpu",
    "xeon-x5670": "install-no-avx",
    "linux-nvidia": "install-cuda",
    "linux-cpu": "install-cpu",
    "linux-arm64": "install-cpu",
    "windows-cpu": "install-cpu",
    "windows-nvidia": "install-cuda",
}
IRIS = (Gpu("intel", "Intel Iris Graphics 540"),)


@pytest.mark.parametrize("profile", PROFILES)
def test_each_profile(profile):
    assert machine_report(profile).data["recommended"] == CHOICES[profile]
    if CHOICES[profile]:
        assert choose_recipe(PROFILES[profile], {}) == CHOICES[profile]


@pytest.mark.parametrize("gpu", [True, False])
def test_rosetta_is_refused_with_the_way_out(gpu):
    with pytest.raises(Unsupported, match="Rosetta") as caught:
        choose_recipe(PROFILES["m1-rosetta"], {}, gpu=gpu)
    assert "arch -arm64" in caught.value.problems[0].fix


@pytest.mark.parametrize(
    ("profile", "changes", "options"),
    [
        ("m1", {"gpus": ()}, {}),
        ("m1", {}, {"tf": "2.20"}),
        ("m1", {}, {"python": "3.13"}),
        ("intel-mac", {"gpus": IRIS}, {}),
        ("intel-mac", {"os_version": "11.7.10"}, {}),
        ("intel-mac", {"os_version": "10.15.7"}, {}),
        ("intel-mac", {}, {"tf": "2.4"}),
        ("linux-nvidia", {"gpus": (Gpu("nvidia", "NVIDIA PCI device 10de:1eb8"),)}, {}),
    ],
)
def test_the_cpu_serves_where_the_gpu_cannot_and_says_why(profile, changes, options):
    machine = replace(PROFILES[profile], **changes)
    assert choose_recipe(machine, options) == "install-cpu"
    notes = " ".join(catalogue().plan("install-cpu", machine, options).notes)
    if gpu := machine.gpu("apple", "amd", "nvidia"):
        assert gpu.name in notes


def test_apple_silicon_on_macos_11_has_only_the_fork():
    with pytest.raises(Unsupported, match=r"fork is TensorFlow 2\.4, not 2\.7"):
        choose_recipe(PROFILES["m1-big-sur"], {"tf": "2.7"})

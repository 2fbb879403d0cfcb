"""Every release, on every generation of NVIDIA's cards: a fitting lock, or a remedy that works."""

import re
from dataclasses import replace

import pytest

from tfrecipes.conda.locks import find_lock
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.model import ConnectCuda, Install, minor
from tfrecipes.tables import gpus, releases
from tfrecipes.tables.profiles import PROFILES

#: The first and last release for each card, written out apart from the table's rules.
SERVED = {
    "3.5": ("1.13", "2.14"),
    "3.7": ("1.13", "2.14"),
    "5.0": ("2.4", "2.16"),
    "5.2": ("1.13", "2.16"),
    "6.1": ("1.13", ""),
    "7.0": ("1.13", ""),
    "7.5": ("1.13", ""),
    "8.0": ("2.4", ""),
    "8.6": ("2.4", ""),
    "8.9": ("2.4", ""),
    "9.0": ("2.5", ""),
    "10.0": ("2.22", ""),
    "12.0": ("2.22", ""),
}


def plan_for(capability, tf):
    nvidia = PROFILES["linux-nvidia"]
    machine = replace(nvidia, gpus=(replace(nvidia.gpus[0], compute_capability=capability),))
    return catalogue().plan("install-cuda", machine, {"tf": tf})


@pytest.mark.parametrize("capability", SERVED)
def test_a_fitting_lock_or_a_remedy(capability):
    for version in {minor(each): each for each in releases.versions()}.values():
        plan = plan_for(capability, version)
        is_served = releases.covers("..".join(SERVED[capability]), version)
        assert is_served == (not plan.refusals()), version
        if not is_served:
            advised = re.search(r"--tf ([\d.]+\d)", plan.refusals()[0].fix)[1]
            assert not plan_for(capability, advised).refusals()
            continue
        install, connect = (a for a in plan.actions() if isinstance(a, (Install, ConnectCuda)))
        wanted = " ".join(bound.text for bound in install.lock.bounds)
        assert find_lock(connect.lock) if connect.lock else re.search("and-cuda|cudnn", wanted)
        is_cudnn_9 = releases.covers("2.18..", version)
        assert ("cudnn-cu12<9.11" in wanted) == (is_cudnn_9 and capability in ("6.1", "7.0"))


def test_the_table_has_every_release():
    assert tuple(build.release for build in gpus.builds()) == releases.minors()

from dataclasses import replace

import pytest

from support.contract import plan_faults
from tfrecipes.engine.bundles import _check_plan
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.model import BadInput, Gpu, Install, Job, Python, SetVariables, Smoke
from tfrecipes.model.actions import BuildWheel
from tfrecipes.tables.profiles import PROFILES


def mac(profile, *pythons, **changes):
    machine = replace(PROFILES[profile], **changes)
    found = tuple(Python(f"{python}.1", "/opt/python", machine.arch) for python in pythons)
    return replace(machine, pythons=found or machine.pythons)


def planned(machine, **options):
    plan = catalogue().plan("install-metal", machine, options)
    assert (plan.refusals(), plan_faults(plan)) == ([], [])
    return plan


def last(plan, kind):
    return [action for action in plan.actions() if isinstance(action, kind)][-1]


@pytest.mark.parametrize(
    ("machine", "options", "row"),
    [
        (mac("m1"), {}, "tf2.19.1-metal1.2.0-py3.9"),
        (mac("m4", "3.9", "3.12"), {}, "tf2.19.1-metal1.2.0-py3.12"),
        (mac("m4", "3.14"), {}, "tf2.19.1-metal1.2.0-py3.12"),
        (mac("m1", os_version="12.0.1"), {}, "tf2.15.0-metal1.1.0-py3.9"),
        (mac("m1"), {"python": "3.8"}, "tf2.13.0-metal1.0.1-py3.8"),
        (mac("m1"), {"tf": "2.15"}, "tf2.15.0-metal1.1.0-py3.9"),
        (mac("m1"), {"tf": "2.12"}, "tf2.12.0-metal0.8.0-py3.9"),
        (mac("m1"), {"tf": "2.9"}, "tf2.9.2-metal0.5.0-py3.9"),
        (mac("m1"), {"tf": "2.5"}, "tf2.5.0-metal0.1.2-py3.9"),
        (mac("intel-mac"), {}, "tf2.12.0-metal0.8.0-py3.9"),
        (mac("intel-mac", "3.13"), {}, "tf2.12.0-metal0.8.0-py3.9"),
    ],
)
def test_each_mac_gets_a_shipped_lock_an_audit_and_a_gpu_test(machine, options, row):
    plan = planned(machine, **options)
    lock = last(plan, Install).lock
    assert lock.row.startswith(f"{row}-macos")
    assert lock in catalogue().recipes["install-metal"].locks
    actions = list(plan.actions())
    assert actions.index(last(plan, Job)) < actions.index(last(plan, Smoke))
    assert last(plan, SetVariables).variables == {"TURN_OFF_REMAPPER": "1"}
    assert actions.index(last(plan, SetVariables)) < actions.index(last(plan, Smoke))
    assert (last(plan, Job).name, last(plan, Smoke).device) == ("audit.metal", "gpu")


@pytest.mark.parametrize(("tf", "plugin"), [("2.7", "0.3.0"), ("2.11", "0.7.0"), ("2.18", "1.2.0")])
def test_any_other_release_gets_its_own_plugin(tf, plugin):
    bounds = last(planned(mac("m1"), tf=tf), Install).lock.bounds
    assert f"tensorflow-metal=={plugin}" in [bound.text for bound in bounds]


@pytest.mark.parametrize("python", ["3.8", "3.9"])
@pytest.mark.parametrize(("tf", "own"), [("2.5", "grpcio"), ("2.6", "clang")])
def test_the_first_releases_build_what_has_no_arm64_wheel(tf, own, python):
    plan = planned(mac("m1"), tf=tf, python=python)
    install = last(plan, Install)
    builds = [action for action in plan.actions() if isinstance(action, BuildWheel)]
    assert {build.saves for build in builds} == set(install.wheels)
    assert set(install.lock.from_source) == {"numpy", "h5py", "termcolor", "wrapt", own}
    assert "numpy==1.19.5" in [bound.text for bound in install.lock.bounds]


def test_an_intel_mac_builds_nothing():
    assert last(planned(mac("intel-mac"), tf="2.5"), Install).wheels == ()


def test_no_gpu_is_the_same_release_without_the_plugin():
    plan = planned(mac("m1", gpus=()), gpu=False)
    with_plugin = last(planned(mac("m1")), Install)
    assert last(plan, Install) == replace(with_plugin, without=("tensorflow-metal",))
    assert not any(isinstance(action, (Job, SetVariables)) for action in plan.actions())
    assert (last(plan, Smoke).device, plan.env, plan.notes) == ("cpu", "tf2.19-py3.9", ())


@pytest.mark.parametrize(
    ("profile", "tf", "older"),
    [("m1", "", "2.12.0"), ("m1", "2.13", "2.12.0"), ("m1", "2.12", "2.11.0")],
)
def test_without_the_plugin_it_names_an_older_pair_that_plans(profile, tf, older):
    (note,) = planned(mac(profile), gpu=False, tf=tf).notes
    assert note.endswith(f"install-metal --tf {older}")
    planned(mac(profile), tf=older)


def test_the_plan_shows_the_switch_and_a_bundle_can_hold_it(cli):
    assert "set TURN_OFF_REMAPPER=1" in cli("setup", "--machine", "m1", "--plan").stdout
    _check_plan("install-metal", planned(mac("m1")))


def test_a_virtual_mac_can_still_install_the_plugin():
    plan = catalogue().plan("install-metal", mac("m1", gpus=()))
    assert plan.refusals()
    assert plan.up_to("install").refusals() == []


@pytest.mark.parametrize(
    ("machine", "options", "cause", "fix"),
    [
        (mac("linux-cpu"), {}, "needs a Mac", "verify-metal"),
        (mac("m1-rosetta"), {}, "Rosetta", "arch -arm64"),
        (mac("m1-rosetta"), {"gpu": False}, "Rosetta", "arch -arm64"),
        (mac("m1-big-sur"), {}, "needs macOS 12", "install-mlcompute"),
        (mac("high-sierra-cuda"), {}, "needs macOS 12", "install-cpu"),
        (mac("intel-mac", os_version="11.7"), {"tf": "2.8"}, "needs macOS 12", "install-cpu"),
        (mac("m1", os_version="12.2"), {"tf": "2.9"}, "macOS 12.3", "Update macOS"),
        (mac("m1"), {"python": "3.7"}, "Python 3.7", "3.8, 3.9"),
        (mac("m1"), {"python": "3.13"}, "Python 3.13", "3.12"),
        (mac("m1"), {"tf": "2.20"}, "--tf 2.20", "2.19"),
        (mac("intel-mac"), {"tf": "2.13"}, "--tf 2.13", "2.12"),
        (mac("intel-mac", gpus=(Gpu("intel", "Iris"),)), {}, "Iris", "--no-gpu"),
    ],
)
def test_refusals_name_the_one_true_cause_and_fix(machine, options, cause, fix):
    (problem,) = catalogue().refusals("install-metal", machine, options)
    assert cause in problem.cause
    assert fix in problem.fix


def test_a_release_that_does_not_exist_is_bad_input():
    with pytest.raises(BadInput, match=r"9\.9"):
        catalogue().plan("install-metal", mac("m1"), {"tf": "9.9"})


def test_every_cause_is_told_at_once_with_status_3(cli, home):
    done = cli("install-metal", "--machine", "m1-rosetta", "--python", "3.7", "--plan")
    assert done.returncode == 3
    assert "Rosetta" in done.stderr
    assert "Python 3.7" in done.stderr
    assert not home.exists()

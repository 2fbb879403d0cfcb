"""The C libraries that numpy, h5py and grpcio are built against: Homebrew's, or the user's."""

from dataclasses import fields, replace
from pathlib import Path

import pytest

from support.bazel import script
from tfrecipes.engine import actions
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.engine.execution import Execution, RunSettings
from tfrecipes.model import BuildWheel, Probe
from tfrecipes.system.work_context import QUIET
from tfrecipes.tables.profiles import PROFILES


@pytest.mark.parametrize(
    ("recipe", "options"), [("build-m1", {}), ("install-metal", {"tf": "2.5"})]
)
def test_with_the_users_own_libraries_nothing_needs_homebrew(recipe, options):
    own = {"openblas": Path("/my/blas"), "hdf5": Path("/my/hdf5"), "openssl": Path("/my/ssl")}
    plan = catalogue().plan(recipe, PROFILES["m1"], {**options, **own})
    planned = [action for step in plan.steps for action in step.actions]
    wheels = {action.project: action for action in planned if isinstance(action, BuildWheel)}
    assert wheels["numpy"].env["OPENBLAS"] == "/my/blas"
    assert wheels["h5py"].env["HDF5_DIR"] == "/my/hdf5"
    assert wheels["grpcio"].env["LDFLAGS"] == "-L/my/ssl/lib"
    assert "homebrew" not in repr(planned)


def advice_for_openblas(brew, *, yes):
    """What build-m1 says where OpenBLAS is missing, and Homebrew's program would be `brew`."""
    planned = catalogue().plan("build-m1", PROFILES["m1"]).actions()
    (probe,) = (each for each in planned if isinstance(each, Probe) and "openblas" in each.install)
    probe = replace(probe, path=f"{brew}.dylib", install=(str(brew), *probe.install[1:]))
    (problem,) = actions.examine(probe, Execution(PROFILES["m1"], QUIET, RunSettings(yes=yes)))
    return problem.fix


@pytest.mark.parametrize("yes", [False, True])
def test_a_mac_without_homebrew_is_told_how_to_get_it(yes, tmp_path):
    fix = advice_for_openblas(tmp_path / "brew", yes=yes)
    assert "https://brew.sh" in fix
    assert "--openblas DIR" in fix
    assert "--yes" not in fix


def test_a_mac_with_homebrew_is_told_only_the_command(tmp_path):
    fix = advice_for_openblas(script(tmp_path / "brew", "exit 1"), yes=False)
    assert "brew.sh" not in fix
    assert "brew install openblas`, or add --yes" in fix


@pytest.mark.parametrize("flag", ["openblas", "hdf5", "openssl"])
def test_advice_that_setup_can_print_names_the_tasks_that_have_the_flag(flag):
    """`setup --tf 2.5` runs this plan, and takes none of these flags."""
    planned = catalogue().plan("install-metal", PROFILES["m1"], {"tf": "2.5"}).actions()
    fixes = [each.fix for each in planned if isinstance(each, Probe)]
    (fix,) = (fix for fix in fixes if f"--{flag} DIR" in fix)
    assert "not of setup" in fix
    for name in catalogue().recipes:
        options = catalogue().recipe(name).options
        has_flag = flag in {field.name for field in fields(options)}
        assert (name in fix) == has_flag, name

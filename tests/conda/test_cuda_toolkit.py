"""CUDA 10 for Windows, which is solved on the user's machine."""

import pytest

from support.fetch import conda_channel, cuda_10_channel
from tfrecipes.conda.cuda import provide
from tfrecipes.envs import cuda
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.model import StepFailed
from tfrecipes.system.work_context import QUIET
from tfrecipes.tables.gpus import build_of


@pytest.fixture
def channel(tmp_path, monkeypatch):
    monkeypatch.setenv("TFRECIPES_CONDA_CHANNEL", str(tmp_path / "channel"))
    return tmp_path / "channel"


@pytest.fixture
def prefix(tmp_path):
    (tmp_path / "env/lib/python3.7/site-packages").mkdir(parents=True)
    return Prefix(tmp_path / "env")


@pytest.mark.parametrize(("tf", "runtime"), [("1.15", "100"), ("2.0", "100"), ("2.3", "101")])
def test_a_release_gets_its_own_dlls_and_then_needs_no_channel(tf, runtime, channel, prefix):
    cuda_10_channel(channel, b"MZ")
    build, own = build_of(tf, "windows"), prefix.site_packages / cuda.FOLDER
    provide(prefix, build, QUIET)
    assert {path.name for path in (own / "lib").iterdir()} == set(build.libraries)
    assert (own / f"lib/cudart64_{runtime}.dll").read_bytes() == b"MZ"
    assert (own / "nvvm/libdevice/libdevice.10.bc").exists()
    channel.rename(channel.with_name("gone"))
    provide(prefix, build, QUIET)


def test_a_mirror_that_lacks_it_is_named_with_a_way_on(channel, prefix):
    conda_channel(channel, ("other", "1.0", []), subdir="win-64")
    with pytest.raises(StepFailed, match="cudatoolkit") as caught:
        provide(prefix, build_of("1.15", "windows"), QUIET)
    assert "--no-gpu" in caught.value.problems[0].fix
    assert not list(prefix.site_packages.iterdir())

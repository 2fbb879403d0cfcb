"""The emulator of `verify-metal`, on Apple's real plugins."""

import pytest

from tfrecipes.envs import installer
from tfrecipes.knowledge.macs import NO_FUSION

pytestmark = pytest.mark.registry


@pytest.mark.parametrize(
    ("version", "cpu", "fusing"),
    [
        ("1.2.0", "aarch64", [{}, {"TURN_OFF_REMAPPER": "true"}]),
        ("0.8.0", "x86_64", [{"TF_METAL_REMAPPER": "1"}]),
    ],
)
@pytest.mark.slow
def test_the_plugin_fuses_only_without_the_switch(tmp_path, version, cpu, fusing):
    from checks.macs.metal_fusion import fusion_is_on

    platform = ["--python-version", "3.9", "--python-platform", f"{cpu}-apple-darwin"]
    wheel = ["--no-deps", f"tensorflow-metal=={version}"]
    installer.uv(["pip", "install", "--target", tmp_path, *platform, *wheel])
    plugin = tmp_path / "tensorflow-plugins" / "libmetal_plugin.dylib"
    assert all(fusion_is_on(plugin, variables) for variables in fusing)
    assert not fusion_is_on(plugin, NO_FUSION)

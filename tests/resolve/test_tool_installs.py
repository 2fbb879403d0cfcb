"""`./run` must start on a machine that has no compiler, so each of its pins needs a wheel there."""

import sys

import pytest

from tfrecipes.envs import installer
from tfrecipes.model.targets import Target
from tfrecipes.system.home import constraint_file

pytestmark = pytest.mark.registry

#: Apple's own, and those that Homebrew and python.org have given out as `python3` since.
PYTHONS = ("3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.15")


@pytest.mark.parametrize(
    ("platform", "pythons"),
    [
        ("macos11.0-arm64", PYTHONS),
        ("macos11.0-x86_64", PYTHONS),
        ("macos10.13-x86_64", ["3.9"]),
        ("linux-arm64", ["3.9", "3.12", "3.15"]),
    ],
)
def test_the_tools_lock_is_wheels_only(platform, pythons, tmp_path):
    for python in pythons:
        target = Target.of(python, platform, glibc="2.28")
        command = ["pip", "install", "--dry-run", "--python", sys.executable, "--target", tmp_path]
        command += ["--python-platform", target.uv_platform, "--python-version", python]
        command += ["--no-deps", "--require-hashes", "--only-binary", ":all:"]
        done = installer.uv(
            [*command, "-r", constraint_file("tool", "tool.txt")],
            env={"MACOSX_DEPLOYMENT_TARGET": target.system},
            check=False,
        )
        assert done.ok, f"Python {python}: {done.tail}"
        assert "+ invoke==" in done.tail

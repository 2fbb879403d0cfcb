"""Which release a build is of, and how each one is built."""

import pytest

from support.bazel import current_miniature, script
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.model import BadInput, Smoke, Unsupported, Values
from tfrecipes.tables import eras, releases
from tfrecipes.tables.profiles import PROFILES


def plan(recipe="build-old-cpu", profile="linux-cpu", **options):
    return catalogue().plan(recipe, PROFILES[profile], options)


def text(*arguments, **options):
    actions = plan(*arguments, **options).actions()
    return "\n".join(line for action in actions for line in action.describe(Values({})))


@pytest.mark.parametrize("row", eras.buildable().values(), ids=lambda row: row.version)
def test_each_release_is_planned_by_checksum_and_its_tag_means_the_same(row):
    commands = text(tf=row.version.rpartition(".")[0])
    assert f"v{row.version}.tar.gz (sha256 {row.sha256})" in commands
    assert f"bazel-{row.bazel}-linux-x86_64 (sha256 {eras.bazel_sha256(row.bazel)})" in commands
    assert eras.era_of(row.version).python in releases.pythons(row.version)
    assert commands == text(ref=f"v{row.version}")


@pytest.mark.parametrize(
    ("tf", "present", "absent"),
    [
        ("2.8", "gcc9- distinct_host noaws :build_pip_package TF_ENABLE_XLA=1", "patchelf CLANG=1"),
        ("2.13", "clang16- patchelf- TF_NEED_CLANG=1 distinct_host", "PYTHON_VERSION"),
        ("2.15", "clang16- TF_PYTHON_VERSION=3.11 :build_pip_package", "distinct_host :wheel"),
        ("2.17", "clang17- :wheel wheel_house noaws", "build_pip_package"),
        ("2.19", "bazel-6.5.0 nogcp", "noaws nohdfs clang_local"),
        ("latest", "v2.20.0 clang18- clang_local HERMETIC_PYTHON_VERSION=3.11", "noaws"),
        ("2.1", "v2.1.0 bazel-0.29.1 TF_ENABLE_XLA=0", "patchelf"),
    ],
)
def test_each_era_has_its_own_tools_and_flags(tf, present, absent):
    commands = text(tf=tf)
    assert [word for word in present.split() if word not in commands] == []
    assert [word for word in absent.split() if word in commands] == []


@pytest.mark.parametrize(
    "options", [{"tf": "2.15.1"}, {"ref": "r2.15"}, {"ref": "0a1b", "tf": "2.15"}]
)
def test_another_source_of_a_minor_release_is_built_like_it(options):
    commands = text(**options)
    assert ".tar.gz (sha256 recorded" in commands
    assert "bazel-6.1.0" in commands


def test_a_tree_names_its_release_and_its_bazel(tmp_path):
    source = current_miniature(tmp_path / "source")
    assert "bazel-7.4.1-linux-x86_64 (sha256 c97f" in text(source=source)
    (source / ".bazelversion").write_bytes(b"\xef\xbb\xbf7.7.0\r\n# A comment\r\n")
    (source / "tensorflow/tf_version.bzl").write_text('TF_VERSION = "2.21.0"\n')
    assert "bazel-7.7.0-linux-x86_64 (sha256 recorded" in text(source=source)
    with pytest.raises(BadInput, match=r"the source is 2\.21"):
        plan(source=source, tf="2.15")


def test_a_bazel_of_another_major_version_is_refused(cli, tmp_path):
    source, bazel = current_miniature(tmp_path / "x"), script(tmp_path / "b", "echo bazel 6.5.0")
    done = cli("build-old-cpu.source", "--source", source, "--bazel", bazel)
    assert done.returncode == 3
    assert "needs Bazel 7.4.1 to 7.99" in done.stderr


@pytest.mark.parametrize(
    ("recipe", "profile", "options", "fix"),
    [
        ("build-m1", "m1", {"ref": "v2.19.1"}, "setup --tf 2.19.1"),
        ("build-m1", "m1", {"tf": "2.9"}, "official wheel"),
        ("build-cuda-macos", "high-sierra-cuda", {"tf": "2.16"}, "official wheel"),
        ("build-old-cpu", "linux-cpu", {"tf": "2.22"}, "2.19, 2.20"),
        ("build-old-cpu", "linux-cpu", {"ref": "v2.3.0"}, "2.1, 2.4"),
    ],
)
def test_a_release_that_cannot_be_built_is_refused_with_what_works(recipe, profile, options, fix):
    with pytest.raises(Unsupported, match="cannot build") as caught:
        plan(recipe, profile, **options)
    assert fix in caught.value.problems[0].fix


def test_an_early_release_still_builds_with_the_users_own_bazel(tmp_path):
    assert "v2.3.0.tar.gz" in text(ref="v2.3.0", bazel=tmp_path / "bazel")


def test_clang_may_use_avx512_which_qemu_cannot_test():
    commands = text(tf="2.20", cpu="sapphirerapids")
    assert "-march=sapphirerapids" in commands
    assert "-mno-avx512f" not in commands
    actions = plan(tf="2.20", cpu="skylake_avx512").actions()
    assert not any(isinstance(action, Smoke) and action.emulate for action in actions)


@pytest.mark.parametrize(
    ("tf", "name", "version", "status"),
    [
        ("2.14", "clang", 18, 3),
        ("2.20", "clang", 15, 3),
        ("2.20", "gcc", 11, 3),
        ("2.12", "gcc", 12, 0),
    ],
)
def test_the_users_compiler_must_suit_the_release(cli, tmp_path, tf, name, version, status):
    compiler = script(tmp_path / name, f"echo {version}.1.0")
    done = cli("build-old-cpu.compiler", "--tf", tf, "--compiler", compiler)
    assert done.returncode == status, done.stderr

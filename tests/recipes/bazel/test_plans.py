"""The three builds as plans, and what they refuse."""

import io
import tarfile
from dataclasses import replace

import pytest

from support.bazel import MINIATURE, miniature_copy, script
from tfrecipes.engine import pipeline
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.engine.execution import Execution
from tfrecipes.engine.request import Choice, OnlyChoice
from tfrecipes.model import BadInput, Gpu, Smoke, Unsupported, Values
from tfrecipes.model.bazel import BazelBuild
from tfrecipes.system.home import new_log
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tables.profiles import PROFILES

ARTICLE_STEPS = {
    ("build-m1", "m1"): "env bazel source patch libclang numpy grpcio h5py",
    ("build-cuda-macos", "high-sierra-cuda"): "cpu-flags driver cuda cudnn xcode env bazel source",
    ("build-old-cpu", "xeon-x5670"): "env source bazel",
}


def plan(recipe="build-old-cpu", profile="xeon-x5670", changes=None, **options):
    return catalogue().plan(recipe, replace(PROFILES[profile], **(changes or {})), options)


def text(*arguments, **options):
    actions = plan(*arguments, **options).actions()
    return "\n".join(line for action in actions for line in action.describe(Values({})))


@pytest.mark.parametrize(("recipe", "profile"), ARTICLE_STEPS)
def test_every_step_of_the_article_is_there_and_does_something(recipe, profile):
    options = {"libclang": True} if recipe == "build-m1" else {}
    steps = {step.name for step in plan(recipe, profile, **options).own_steps if step.actions}
    common = "patch configure fetch canary compile package install smoke"
    names = f"{ARTICLE_STEPS[recipe, profile]} {common}"
    assert set(names.split()) <= steps
    assert plan(recipe, profile).refusals() == []


@pytest.mark.parametrize(("recipe", "profile"), ARTICLE_STEPS)
def test_fetch_and_canary_have_the_flags_of_the_compile(recipe, profile):
    actions = plan(recipe, profile, bazel_flag=("--copt=-O1",)).actions()
    fetch, canary, last = (action for action in actions if isinstance(action, BazelBuild))
    assert canary.argv[:-2] == last.argv[:-1]
    assert [word for word in last.argv[:-1] if word != "--keep_going"] == list(fetch.argv[:-2])
    # A later flag wins, so the user can turn it off.
    assert last.argv.index("--keep_going") < last.argv.index("--copt=-O1")
    assert fetch.argv[-2:] == ("--nobuild", last.argv[-1])
    assert canary.labels


def test_the_m1_plan_prints_the_whole_build(cli):
    done = cli("build-m1", "--machine", "m1", "--plan")
    assert done.returncode == 0
    for words in (
        "bazel-4.1.0-darwin-arm64",
        "v2.6.0.tar.gz",
        "TF_IGNORE_MAX_BAZEL_VERSION=1",
        "OPENBLAS=/opt/homebrew/opt/openblas",
        "HDF5_DIR=/opt/homebrew/opt/hdf5",
        "--config=macos_arm64",
        "//tensorflow/tools/pip_package:build_pip_package",
        "--model cnn",
    ):
        assert words in done.stdout


@pytest.mark.parametrize("recipe", ["build-m1", "build-cuda-macos"])
def test_linux_is_refused_at_once_and_told_what_fits(cli, home, recipe):
    done = cli(recipe)
    assert done.returncode == 3
    assert "install-c" in done.stderr
    assert "tfrecipes build-old-cpu" in done.stderr
    assert not (home / "work").exists()


@pytest.mark.parametrize(
    ("recipe", "profile", "changes", "causes"),
    [
        ("build-m1", "m1-rosetta", {}, ["Rosetta"]),
        ("build-m1", "intel-mac", {}, ["Apple silicon"]),
        ("build-old-cpu", "m1", {}, ["Linux x86_64"]),
        ("build-old-cpu", "linux-arm64", {}, ["Linux x86_64"]),
        ("build-old-cpu", "linux-cpu", {"memory_gb": 2, "disk_free_gb": 1}, ["memory", "disk"]),
        ("build-cuda-macos", "m1", {}, ["Intel Mac"]),
        ("build-cuda-macos", "intel-mac", {}, ["drivers end", "no NVIDIA GPU"]),
        (
            "build-cuda-macos",
            "high-sierra-cuda",
            {"gpus": (Gpu("nvidia", "GT 750M", compute_capability="3.0"),)},
            ["capability is 3.0"],
        ),
    ],
)
def test_all_refusals_come_together(recipe, profile, changes, causes):
    problems = plan(recipe, profile, changes).refusals()
    assert len(problems) == len(causes)
    assert all(cause in problem.cause for cause, problem in zip(causes, problems))


def test_a_disk_too_small_for_the_whole_build_is_refused_in_the_first_step(monkeypatch):
    monkeypatch.setattr("tfrecipes.knowledge.bazel.build.DISK_GB", 10**9)
    run = Execution(PROFILES["xeon-x5670"], WorkContext(log=new_log("build")))
    with pytest.raises(Unsupported, match="needs 1000000000 GB"):
        pipeline.run(OnlyChoice(Choice("build-old-cpu", plan(), run, step="compile")))
    assert [step["name"] for step in run.receipt.as_json()["steps"]] == ["require"]


def test_a_cuda_build_on_a_mac_leaves_out_nccl():
    assert "--config=nonccl" in text("build-cuda-macos", "high-sierra-cuda")


def test_without_cuda_any_intel_mac_builds_a_tuned_wheel():
    assert plan("build-cuda-macos", "intel-mac", cuda=False).refusals() == []
    commands = text("build-cuda-macos", "intel-mac", cuda=False, cpu="haswell")
    assert "TF_NEED_CUDA=0" in commands
    assert "-march=haswell" in commands
    assert "nvcc" not in commands
    assert ".patch" not in commands


@pytest.mark.parametrize(
    ("cores", "memory_gb", "asked", "jobs"),
    [(8, 8, 0, 3), (8, 7.7, 0, 3), (4, 64, 0, 4), (32, 16, 32, 7), (32, 64, 2, 2), (8, 4, 0, 1)],
)
def test_jobs_are_capped_by_memory_cores_and_the_user(cores, memory_gb, asked, jobs):
    assert f" --jobs={jobs} " in text(changes={"cores": cores, "memory_gb": memory_gb}, jobs=asked)


def test_only_local_jobs_are_capped_beside_a_remote_executor():
    commands = text(changes={"cores": 2}, jobs=200, remote_executor="workers:8980")
    assert "--jobs=200 --local_cpu_resources=2 --remote_executor=grpc://workers:8980" in commands


def test_the_disk_cache_is_on_unless_refused_or_replaced():
    assert "--disk_cache" in text()
    assert "--disk_cache" not in text(disk_cache=False)
    assert "--disk_cache" not in text(remote_cache="grpc://cache:1")


def test_the_target_cpu_is_apart_from_the_builders():
    commands = text(profile="linux-cpu", cpu="xeon-x5670")
    assert "-march=westmere" in commands
    assert "native" not in commands
    smokes = [
        a for a in plan(profile="linux-cpu", cpu="westmere").actions() if isinstance(a, Smoke)
    ]
    assert [(each.emulate, each.optional) for each in smokes] == [("", False), ("westmere", True)]
    assert "--emulate" not in text()
    assert "-mno-avx512f" in text(profile="linux-cpu", cpu="sapphirerapids")


def test_a_wheel_that_cannot_run_here_is_audited_but_not_installed():
    newer = plan(cpu="haswell")
    assert [step.name for step in newer.own_steps if step.actions][-2:] == ["package", "audit"]
    assert not newer.makes_environment
    assert any("lacks avx" in note for note in newer.notes)


def test_only_the_pinned_release_has_the_pinned_checksum():
    assert "v2.1.0.tar.gz (sha256 638e541a" in text(ref="v2.1.0")
    assert "r2.1.tar.gz (sha256 recorded" in text(ref="r2.1")


@pytest.mark.parametrize(
    ("recipe", "options", "cause"),
    [
        ("build-old-cpu", {"cpu": "pentium-9"}, "Unknown CPU"),
        ("build-old-cpu", {"cpu": "m1"}, "arm64 CPU"),
        ("build-m1", {"cpu": "haswell"}, "x86_64 CPU"),
        ("build-old-cpu", {"ref": "../other"}, "--ref"),
        ("build-old-cpu", {"ref": "v2.1.0", "source": MINIATURE}, "each name a source"),
        ("build-old-cpu", {"python": "3.9"}, "does not support Python 3.9"),
        ("build-old-cpu", {"python": "three"}, "--python"),
        ("build-old-cpu", {"jobs": -1}, "--jobs"),
        ("build-old-cpu", {"bazel_flag": ("clean",)}, "--bazel-flag"),
        ("build-old-cpu", {"remote_cache": "ftp://cache"}, "--remote-cache"),
        ("build-old-cpu", {"remote_cache": "me:secret@cache:1"}, "--remote-cache"),
        ("build-old-cpu", {"remote_executor": "https://me:secret@workers"}, "--remote-executor"),
        ("build-cuda-macos", {"compute_capabilities": "3.0,6.1"}, "'3.0'"),
        ("build-cuda-macos", {"compute_capabilities": "8.6"}, "'8.6'"),
        ("build-cuda-macos", {"compute_capabilities": ","}, "','"),
        ("build-cuda-macos", {"compute_capabilities": "6.1", "cuda": False}, "need CUDA"),
    ],
)
def test_bad_options_are_named(recipe, options, cause):
    with pytest.raises(BadInput, match=cause) as caught:
        plan(recipe, catalogue().recipe(recipe).example, **options)
    assert "secret" not in repr(caught.value.problems)


def test_a_folder_that_is_not_the_source_is_bad_input(cli, tmp_path):
    done = cli("build-old-cpu", "--source", tmp_path / "nothing")
    assert done.returncode == 2
    assert "has no configure.py" in done.stderr


def test_bazel_and_the_compiler_are_checked_together_before_any_step(cli, tmp_path):
    bazel = script(tmp_path / "bazel", "echo bazel 3.7.2")
    gcc = script(tmp_path / "gcc", "echo 12; echo '#define __GLIBC_MINOR__ 36'")
    done = cli("build-old-cpu", "--bazel", bazel, "--compiler", gcc, "--json")
    assert (done.returncode, done.json["steps"]) == (3, [])
    for words in ("Bazel 0.27.1 to 0.29.1", "GCC 10 or older", "glibc 2.29"):
        assert words in done.stdout

    done = cli("build-old-cpu", "--source", MINIATURE, "--bazel", bazel, "--compiler", "/no/gcc")
    assert done.returncode == 3
    assert "needs Bazel 0.27.1 to 0.29.1" in done.stderr
    assert "/no/gcc was not found" in done.stderr


@pytest.mark.parametrize(
    ("recipe", "version", "status"),
    [
        ("build-m1", "4.1.0", 0),
        ("build-m1", "3.1.0", 3),
        ("build-cuda-macos", "3.7.2", 0),
        ("build-cuda-macos", "4.1.0", 3),
    ],
)
def test_only_m1_waives_the_upper_bound_of_the_tree(cli, tmp_path, recipe, version, status):
    source = miniature_copy(tmp_path / "source", "3.7.2", "3.99.0")
    bazel = script(tmp_path / "bazel", f"echo bazel {version}-homebrew")
    assert cli(f"{recipe}.source", "--source", source, "--bazel", bazel).returncode == status


def test_a_mirrored_archive_with_a_path_outside_its_folder_is_refused(cli, tmp_path, home):
    with tarfile.open(tmp_path / "v2.1.4.tar.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("tensorflow/../../escaped"), io.BytesIO())
    done = cli("build-old-cpu.source", "--ref", "v2.1.4", "--mirror", tmp_path)
    assert done.returncode != 0
    assert "escaped" in done.stderr
    assert not list(home.parent.rglob("escaped"))


@pytest.mark.parametrize(("typed", "path"), [("~/gcc", "home/gcc"), ("./bin/gcc", "bin/gcc")])
def test_the_compilers_path_is_absolute_in_the_plan(cli, tmp_path, typed, path):
    flags = ("--machine", "linux-cpu", "--compiler", typed)
    done = cli("build-old-cpu", *flags, cwd=tmp_path, env={"HOME": tmp_path / "home"})
    assert f"CC={tmp_path / path} " in done.stdout

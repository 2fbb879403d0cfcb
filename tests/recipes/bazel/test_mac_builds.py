"""The two Mac builds on Linux: every step that needs no macOS, with the real tools."""

import json
import re
import shutil
import subprocess
import sys
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

from support.bazel import flags_known_to, miniature_copy, script
from tfrecipes.engine import pipeline
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.engine.execution import Execution
from tfrecipes.engine.request import Choice, OnlyChoice
from tfrecipes.machines.lookup import machine_for
from tfrecipes.model import Environment, Install, Notice, Plan, Probe, Step, Unsupported, Values
from tfrecipes.model.bazel import CheckBuild, ChooseFlag, Compile, JudgeClang, UseOldCxx
from tfrecipes.system.home import new_log
from tfrecipes.system.work_context import Reporter, WorkContext
from tfrecipes.tables.profiles import PROFILES

ABSL_PATCH = "third_party/com_google_absl_fix_mac_and_nvcc_build.patch"
HEADER = "absl/container/internal/compressed_tuple.h"
#: A stand-in for the published patch, in its format: an IDE's, with no `a/` or `b/`.
CUDA_PATCH = """\
Index: configure.py
IDEA additional info:
Subsystem: com.intellij.openapi.diff.impl.patch.CharsetEP
<+>UTF-8
===================================================================
--- configure.py\t(revision 1)
+++ configure.py\t(revision 2)
@@ -114,3 +114,5 @@
     open(BAZELRC, "w").close()
+    write("build:opt --host_copt=-march=native")
+    write("# patched")
     choose_python()
     if RELEASE < (2, 6):
"""
#: The steps that ask macOS, or compile packages for it. Probes are tested below.
MAC_ONLY = {"require", "cpu-flags", "driver", "xcode", "wheel-tools"}
MAC_ONLY |= {"numpy", "grpcio", "h5py", "termcolor", "wrapt", "clang"}
LINUX_LOCK = catalogue().recipe("build-old-cpu").locks[0]


def on_linux(action):
    """The Mac's action with Linux's compiler and packages."""
    if isinstance(action, CheckBuild):
        return replace(action, compiler="/usr/bin/gcc")
    if isinstance(action, ChooseFlag):
        return replace(action, compiler=("/usr/bin/gcc",))
    if isinstance(action, UseOldCxx):  # GCC has no overlays, so it stands for an old Xcode.
        return replace(action, compiler=("/bin/sh", "-c", "echo Apple clang version 12.0.5"))
    if isinstance(action, Environment):
        return replace(action, python="3.7")
    if isinstance(action, Install):
        ours = tuple(wheel for wheel in action.wheels if wheel.name == "wheel")
        return replace(action, lock=LINUX_LOCK, wheels=ours)
    return action


class Bar(Reporter):
    """Keeps the progress that the compile step shows."""

    def __init__(self):
        self.shown, self.name = [], ""

    def step(self, name, summary):
        self.name = name
        return super().step(name, summary)

    def progress(self, done, total):
        if self.name == "compile":
            self.shown.append((done, total))


def rehearse(recipe, profile, step, mirror="", **options):
    plan = catalogue().plan(recipe, PROFILES[profile], options)
    steps = [
        replace(each, actions=() if each.name in MAC_ONLY else tuple(map(on_linux, each.actions)))
        for each in plan.own_steps
    ]
    bar = Bar()
    run = Execution(machine_for(""), WorkContext(log=new_log(recipe), reporter=bar, mirror=mirror))
    pipeline.run(OnlyChoice(Choice(recipe, replace(plan, steps=tuple(steps)), run, step=step)))
    return {**run.receipt.as_json(), "bar": bar.shown}


def build_info(python):
    code = "import json, tensorflow; print(json.dumps(tensorflow.build_info()))"
    return json.loads(subprocess.check_output([python, "-c", code]))


def cuda_source(path):
    source = miniature_copy(path, "3.1.0", "4.99.0", (2, 4))
    (source / ABSL_PATCH).write_text("")
    return source


def cuda_toolkit(path, release):
    script(path / "bin/nvcc", f"echo 'Cuda compilation tools, release {release}, V{release}.168'")
    return path


def cudnn_archive(path, major, minor):
    header = path.with_name("cudnn.h")
    header.write_text(f"#define CUDNN_MAJOR {major}\n#define CUDNN_MINOR {minor}\n")
    with tarfile.open(path, "w:gz") as archive:
        archive.add(header, "cuda/include/cudnn.h")
    return path


@pytest.fixture
def mirror(tmp_path):
    (tmp_path / "mirror").mkdir()
    (tmp_path / "mirror" / "2.4.1.patch").write_text(CUDA_PATCH)
    return tmp_path / "mirror"


@pytest.fixture
def one_home(shared, monkeypatch):
    monkeypatch.setenv("TFRECIPES_HOME", str(shared / "mac-builds"))
    return shared / "mac-builds"


@pytest.mark.bazel
@pytest.mark.registry
@pytest.mark.needs("linux", "git", "patch", "g++")
def test_m1_builds_a_mirrored_ref_with_a_bazel_above_its_range(one_home, new_bazel, tmp_path):
    source = miniature_copy(tmp_path / "tensorflow-2.6.5", "3.7.2", "3.99.0", (2, 6))
    with tarfile.open(tmp_path / "v2.6.5.tar.gz", "w:gz") as archive:
        archive.add(source, source.name)
    record = rehearse("build-m1", "m1", "install", str(tmp_path), ref="v2.6.5", bazel=new_bazel)
    assert record["build"]["bazel"] == "4.2.2"
    assert record["build"]["actions"] == {"local": 11}  # The library twice, and the API.
    assert "//tensorflow/lite/kernels:builtin_op_kernels" in record["build"]["canary"]["labels"]
    assert build_info(record["python"])["features"] == ""
    log = Path(record["log"]).read_text()
    assert "build:macos_arm64" in log
    assert Path(re.search(r"--distdir=(\S+)", log)[1]).resolve() == tmp_path
    assert record["bar"]
    assert all(f"[{done} / {total}]" in log for done, total in record["bar"])
    assert "Unanswered" not in log


@pytest.mark.bazel
@pytest.mark.registry
@pytest.mark.needs("linux", "git", "patch", "g++")
def test_cuda_patches_configures_and_builds(one_home, new_bazel, mirror, tmp_path):
    record = rehearse(
        "build-cuda-macos",
        "high-sierra-cuda",
        "install",
        str(mirror),
        source=cuda_source(tmp_path / "source"),
        bazel=new_bazel,
        cpu="nehalem",
        compute_capabilities="5.2, 6.1",
        cuda_path=cuda_toolkit(tmp_path / "cuda", "10.1"),
        cudnn=cudnn_archive(tmp_path / "cudnn.tgz", 7, 6),
    )
    assert build_info(record["python"])["features"].split() == ["sse4_2", "cuda"]
    work = one_home / "work/build-cuda-macos-py3.7"
    bazelrc = (work / "tree/.tf_configure.bazelrc").read_text()
    assert "# patched" in bazelrc
    assert "native" not in bazelrc
    assert 'TF_CUDA_COMPUTE_CAPABILITIES="5.2,6.1"' in bazelrc
    assert f'TF_CUDA_PATHS="{tmp_path}/cuda,{work}/cudnn"' in bazelrc
    assert "Unanswered" not in Path(record["log"]).read_text()


@pytest.mark.bazel
@pytest.mark.registry
@pytest.mark.parametrize("bazel", ["old_bazel", "new_bazel"])
@pytest.mark.needs("linux")
def test_bazel_knows_every_flag(bazel, request, tmp_path):
    binary = request.getfixturevalue(bazel)
    startup, build = (flags_known_to(binary, t, tmp_path) for t in ("startup_options", "build"))
    recipes = {"build-old-cpu": "xeon-x5670"}
    if bazel == "new_bazel":
        recipes |= {"build-m1": "m1", "build-cuda-macos": "high-sierra-cuda"}
    for recipe, profile in recipes.items():
        for options in ({}, {"remote_cache": "cache:1", "remote_executor": "workers:1"}):
            plan = catalogue().plan(recipe, PROFILES[profile], options)
            (action,) = (each for each in plan.actions() if isinstance(each, Compile))
            flags = action.argv[len(action.workspace.bazel) + 1 : -1]
            for words, known in ((action.workspace.bazel[1:], startup), (flags, build)):
                assert {Values({}).text(word).partition("=")[0] for word in words} - known == set()


@pytest.mark.tensorflow
@pytest.mark.needs("git", "patch", "g++")
def test_the_absl_patch_hides_the_accessors_of_the_real_header_from_nvcc_alone(
    cli, tensorflow_env, mirror, tmp_path, home
):
    source = cuda_source(tmp_path / "source")
    for _ in range(2):
        done = cli("build-cuda-macos.patch", "--source", source, "--mirror", mirror)
        assert done.returncode == 0, done.stderr
    include = tensorflow_env("2.4.1", "3.7") / "lib/python3.7/site-packages/tensorflow/include"
    shutil.copytree(include / "absl", tmp_path / "abseil/absl")
    extended = home / "work/build-cuda-macos-py3.7/tree" / ABSL_PATCH
    subprocess.run(
        ["patch", "-p1", "--fuzz=0", "-d", tmp_path / "abseil", "-i", extended], check=True
    )

    def compiles_to(reference, *flags):
        program = f"""#include "{HEADER}"
            using Tuple = absl::container_internal::CompressedTuple<int>;
            static_assert(std::is_same<decltype(Tuple(1).get<0>()), {reference}>::value, "");"""
        argv = ["g++", "-std=c++14", "-fsyntax-only", f"-I{tmp_path}/abseil", *flags, "-xc++", "-"]
        return subprocess.run(argv, input=program, text=True).returncode == 0

    assert compiles_to("int&&")
    assert compiles_to("const int&", "-D__CUDACC__")


def failing_probes(recipe, profile, tmp_path, monkeypatch, xcode, **options):
    """What the recipe's probes say of stand-ins that print what the real tools do."""
    script(tmp_path / "bin/xcodebuild", xcode)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    plan = catalogue().plan(recipe, PROFILES[profile], options)
    steps = [step for step in plan.own_steps if step.name in ("require", "cuda", "cudnn", "xcode")]
    assert any(isinstance(action, Probe) for step in steps for action in step.actions)
    try:
        pipeline.run(
            OnlyChoice(
                Choice(
                    recipe,
                    replace(plan, steps=tuple(steps)),
                    Execution(PROFILES[profile], WorkContext(log=new_log("x"))),
                )
            )
        )
    except Unsupported as error:
        return [problem.cause for problem in error.problems]
    return []


def test_wrong_cuda_cudnn_and_xcode_are_reported_together(tmp_path, monkeypatch):
    toolkit = cuda_toolkit(tmp_path / "cuda", "10.2")
    script(toolkit / "include/cudnn.h", "#define CUDNN_MAJOR 7\n#define CUDNN_MINOR 4")
    arguments = ("build-cuda-macos", "high-sierra-cuda", tmp_path, monkeypatch)
    cuda, cudnn, xcode = failing_probes(*arguments, "echo Xcode 9.4.1", cuda_path=toolkit)
    assert "shows 10.2" in cuda
    assert "cuDNN 7.6" in cudnn
    assert "shows 9.4.1" in xcode

    cuda_toolkit(toolkit, "10.1")
    script(toolkit / "include/cudnn.h", "#define CUDNN_MAJOR 7\n#define CUDNN_MINOR 6")
    assert failing_probes(*arguments, "echo Xcode 10.1", cuda_path=toolkit) == []


def test_m1_refuses_the_command_line_tools_alone(tmp_path, monkeypatch):
    arguments = ("build-m1", "m1", tmp_path, monkeypatch)
    (problem,) = failing_probes(*arguments, "echo \"tool 'xcodebuild' requires Xcode\"; exit 1")
    assert "Xcode 12.2" in problem
    assert failing_probes(*arguments, "echo Xcode 13.2.1; echo Build version 13C100") == []


MAC_BUILDS = [
    ("build-m1", "m1", {}, "11.0"),
    ("build-cuda-macos", "high-sierra-cuda", {}, "10.13"),
    ("build-cuda-macos", "intel-mac", {"cuda": False}, "10.13"),
]


def compile_flags(plan):
    (action,) = (each for each in plan.actions() if type(each) is Compile)
    return [Values({}).text(flag) for flag in action.flags]


@pytest.mark.parametrize(("recipe", "profile", "options", "target"), MAC_BUILDS)
def test_the_cures_reach_the_wheel_and_the_tools_on_any_macos(recipe, profile, options, target):
    old, new = (
        compile_flags(catalogue().plan(recipe, replace(PROFILES[profile], os_version=v), options))
        for v in (target, "26.4")
    )
    assert old == new
    assert f"--macos_minimum_os={target}" in new
    for flag in ("copt=-w", "copt=<C++ flags>", "copt=<macros flag>"):
        assert {f"--{flag}", f"--host_{flag}"} <= set(new)
    assert {"--linkopt=<linker flag>", "--host_linkopt=<linker flag>"} <= set(new)


@pytest.mark.parametrize(("recipe", "profile", "options", "target"), MAC_BUILDS)
def test_the_first_step_gives_the_time_and_the_quick_way(recipe, profile, options, target):
    first = catalogue().plan(recipe, PROFILES[profile], options).own_steps[0]
    said = " ".join(action.text for action in first.actions if isinstance(action, Notice))
    assert all(words in said for words in ("hours", "install-metal", "not run on a Mac"))


class Notes(Reporter):
    def __init__(self):
        self.notes = []

    def note(self, text):
        self.notes.append(text)


def with_compiler(kind, compiler):
    """Run build-m1's actions of one kind with another compiler."""
    plan = catalogue().plan("build-m1", PROFILES["m1"])
    actions = tuple(replace(a, compiler=compiler) for a in plan.actions() if isinstance(a, kind))
    run = Execution(PROFILES["m1"], WorkContext(log=new_log("x"), reporter=Notes()))
    pipeline.run(OnlyChoice(Choice("build-m1", Plan((Step("compiler", "", actions),)), run)))
    return run


@pytest.mark.slow
def test_a_flag_is_used_only_if_the_compiler_takes_it(tmp_path):
    clang = (sys.executable, "-m", "ziglang", "cc", "-target", "aarch64-macos.11.0")
    known = Values(with_compiler(ChooseFlag, clang).known)
    plan = catalogue().plan("build-m1", PROFILES["m1"])
    chosen = {a.flag: known.text(a.saves) for a in plan.actions() if isinstance(a, ChooseFlag)}
    assert chosen["-fno-define-target-os-macros"] == "-fno-define-target-os-macros"
    assert chosen["-Wl,-ld_classic"] == ""  # Only Apple's linker has it.


@pytest.mark.parametrize(
    ("banner", "said"),
    [
        ("Apple LLVM version 10.0.0 (clang-1000.11.45.5)", "10.0.0) is of this release's time"),
        ("Apple clang version 12.0.5 (clang-1205.0.22.9)", "12.0.5) is of this release's time"),
        ("Apple clang version 17.0.0 (clang-1700.0.13.3)", "17.0.0) is newer than this release"),
        ("You have not agreed to the Xcode license agreements.", "its age is unknown"),
    ],
)
def test_the_build_says_how_this_xcode_stands(banner, said, tmp_path):
    script(tmp_path / "clang", f"echo '{banner}'")
    (note,) = with_compiler(JudgeClang, str(tmp_path / "clang")).ctx.reporter.notes
    assert said in note

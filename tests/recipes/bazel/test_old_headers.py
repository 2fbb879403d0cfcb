"""The Mac builds' old C++ headers, under a real clang for macOS and a real Bazel."""

import importlib.util
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from support.bazel import MINIATURE, miniature_copy, script
from tfrecipes.engine import pipeline
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.engine.execution import Execution
from tfrecipes.engine.request import Choice, OnlyChoice
from tfrecipes.knowledge.bazel.build import TOOLCHAIN
from tfrecipes.model import WORK, Plan, Step, StepFailed
from tfrecipes.model.bazel import ChooseFlag, Compile, PatchedTree, UseOldCxx
from tfrecipes.system.home import new_log
from tfrecipes.system.work_context import Reporter, WorkContext
from tfrecipes.tables.profiles import PROFILES

PACKAGE = "tensorflow/tools/pip_package"
#: Three files that fail, two of them in one header. The third prints more than a command's tail.
BROKEN = {
    "shared.h": "int Shared() { return missing; }\n",
    "first.cc": f'#include "{PACKAGE}/shared.h"\n',
    "second.cc": f'#include "{PACKAGE}/shared.h"\n',
    "wordy.cc": "".join(f"#error fault {number} {'x' * 3000}\n" for number in range(15)),
}


class Notes(Reporter):
    def __init__(self):
        self.notes = []

    def note(self, text):
        self.notes.append(text)


def zig_folder():
    return Path(importlib.util.find_spec("ziglang").origin).parent


def new_clang(path, *flags):
    """A current clang for macOS, with its C headers and no C++ headers of its own."""
    zig = zig_folder()
    headers = f"-idirafter {zig}/lib/include -idirafter {zig}/lib/libc/include/any-darwin-any"
    target = f"-target arm64-apple-macosx11.0 -isysroot {zig}"
    return script(path, f'exec {zig}/zig clang {target} {headers} "$@" {" ".join(flags)}')


def run_m1(kinds, clang, **options):
    """Run build-m1's actions of these kinds, with this compiler in place of Xcode's."""
    actions = []
    for action in catalogue().plan("build-m1", PROFILES["m1"], options).actions():
        if isinstance(action, (UseOldCxx, ChooseFlag)):
            action = replace(action, compiler=(str(clang),))
        if isinstance(action, kinds):
            actions.append(action)
    context = WorkContext(log=new_log("build-m1"), reporter=Notes())
    run = Execution(PROFILES["m1"], context, known={TOOLCHAIN: "stand-in"})
    pipeline.run(OnlyChoice(Choice("build-m1", Plan((Step("steps", "", tuple(actions)),)), run)))
    return run


def saved_flags(run):
    (action,) = (
        action
        for action in catalogue().plan("build-m1", PROFILES["m1"]).actions()
        if isinstance(action, UseOldCxx)
    )
    return run.known[action.saves].splitlines()


@pytest.mark.parametrize(
    "banner",
    ["Apple LLVM version 10.0.0 (clang-1000.11.45.5)", "Apple clang version 12.0.5 (clang-1205)"],
)
def test_an_xcode_of_the_releases_time_gets_no_headers_and_no_flags(banner, tmp_path):
    clang = script(tmp_path / "clang", f"echo '{banner}'")
    run = run_m1(UseOldCxx, clang, remote_executor="workers:1")
    assert saved_flags(run) == []
    assert not (run.path(WORK) / "compiler").exists()
    assert run.ctx.reporter.notes == []


@pytest.mark.registry
@pytest.mark.parametrize("remote", ["", "workers:1"])
def test_a_remote_executor_is_said_to_need_a_copy_of_the_headers(remote, tmp_path):
    run = run_m1(UseOldCxx, new_clang(tmp_path / "clang"), remote_executor=remote)
    folder = run.path(WORK) / "compiler"
    assert f"-ivfsoverlay{folder}/overlay.json" in saved_flags(run)
    assert run.receipt.build.accepted == {"-fno-relaxed-template-template-args": False}
    assert any(f"Copy {folder} " in note for note in run.ctx.reporter.notes) == bool(remote)


@pytest.mark.registry
def test_a_compiler_that_takes_other_headers_stops_the_build_at_once(tmp_path):
    clang = new_clang(tmp_path / "clang", "-nostdinc++")
    with pytest.raises(StepFailed, match="cannot compile with the") as caught:
        run_m1(UseOldCxx, clang)
    assert "earlier Xcode" in caught.value.problems[0].fix


@pytest.mark.bazel
@pytest.mark.registry
@pytest.mark.needs("linux")
def test_bazel_takes_the_overlay_and_goes_on_past_files_that_fail(new_bazel, home, tmp_path):
    source = miniature_copy(tmp_path / "source", "3.7.2", "3.99.0", (2, 6))
    shutil.copytree(MINIATURE.with_name("miniature_xcode"), source, dirs_exist_ok=True)
    config = source / "toolchain/config.bzl"
    config.write_text(config.read_text().replace("SDK_FOLDER", str(zig_folder())))
    clang = new_clang(source / "toolchain/clang")
    for name, code in BROKEN.items():
        (source / PACKAGE / name).write_text(code)

    kinds = (PatchedTree, UseOldCxx, ChooseFlag, Compile)
    with pytest.raises(StepFailed) as caught:
        run_m1(kinds, clang, source=source, bazel=new_bazel, jobs=1)

    (problem,) = caught.value.problems
    _, title, first, second, shared_error, wordy, wordy_error = problem.cause.splitlines()
    assert "did not compile (3)" in title
    assert [first, second, wordy] == [f"{PACKAGE}/{name}" for name in BROKEN if name != "shared.h"]
    assert "shared.h:1:23: error: use of undeclared identifier 'missing'" in shared_error
    assert "wordy.cc:1:2: error: fault 0 " in wordy_error
    assert "--patch FILE: it compiles only what is left" in problem.fix

    # The file that needs the old headers compiled twice: for the wheel, and for the build's tools.
    (outputs,) = home.glob("work/*/bazel")
    objects = list(outputs.glob("out/execroot/*/bazel-out/*/bin/**/old_code*.o"))
    assert {path.parts[path.parts.index("bazel-out") + 1] for path in objects} == {"k8-opt", "host"}
    assert not Path("/Applications/tfrecipes-libcxx-12.0.1").exists()

    # The stand-in toolchain allows that folder only because Bazel's own for Xcode does.
    (real,) = outputs.glob("install/*/embedded_tools/tools/cpp/osx_cc_configure.bzl")
    assert '"/Applications/"' in real.read_text()

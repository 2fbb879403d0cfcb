"""Configuring, fetching, compiling and packaging TensorFlow, in that order.

Each step but the compile keeps a stamp of its inputs, and is skipped while they are unchanged. A
change to what goes into a key makes every build on disk repeat that step.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from tfrecipes.engine.actions.dispatch import perform
from tfrecipes.engine.bazel import canary, commands, output
from tfrecipes.engine.execution import Execution
from tfrecipes.knowledge.bazel import trees
from tfrecipes.model import StepFailed
from tfrecipes.model.bazel import (
    BAZELRC,
    PACKAGER,
    SETUP_PY,
    TOOLCHAIN_VARIABLE,
    WHEEL_HOUSE,
    Canary,
    Compile,
    Configure,
    Fetch,
    Package,
    Workspace,
)
from tfrecipes.system import process
from tfrecipes.system.stamps import Stamp
from tfrecipes.system.storage import file_sha256, key_of, write_atomically

#: `configure` asks a bare `bazel` for its version, which would unpack it in the user's home.
_LAUNCHER = """\
#!/bin/sh
[ "$*" = --version ] && exec {binary} --version
exec {command} "$@"
"""
#: The answers that `configure` passes on to Bazel as they are.
_ECHOED = ("PYTHON_BIN_PATH", "TF_CUDA_COMPUTE_CAPABILITIES", "TF_CUDA_PATHS")
_HOST_CPU_FLAG = re.compile(r"^build(:opt)? --host_copt=-m\S+\n", re.MULTILINE)
#: The files that define Bazel's downloads, and how they are built.
_DEPENDENCY_FILES = ("WORKSPACE", ".bazelrc", "tensorflow/workspace*.bzl", "third_party/**/*")
#: Advice for a failure, keyed by program and exit status.
_FIXES = {
    ("Bazel", 2): "Check each --bazel-flag against `bazel help build`.",
    ("Bazel", 34): "Check the address of --remote-cache or --remote-executor, or leave it out.",
}
_FETCH_FIX = (
    "Nothing was compiled. If a download failed, check the network and run the same command "
    "again; or put that file in a folder, and name the folder with --mirror."
)
_CANARY_FIX = (
    "The long compile has not started. Give the compiler a flag with both "
    "--bazel-flag=--copt=FLAG and --bazel-flag=--host_copt=FLAG (-w silences every warning), "
    "give the linker one with --linkopt and --host_linkopt, or fix the source with --patch FILE. "
    "The same command then compiles only what is left, unless the flags have changed."
)
_COMPILE_FIX = (
    "All that did compile is kept. Fix these files in a diff, and run the same command with "
    "--patch FILE: it compiles only what is left, and what the patch touches."
)


# Configuring


@perform.register
def _configure(action: Configure, run: Execution) -> None:
    workspace = action.workspace
    tree = run.path(workspace.tree)
    bazelrc = tree / BAZELRC
    launcher = _write_launcher(workspace, run)
    answers = {name: run.text(value) for name, value in action.answers.items()}

    def state() -> str:
        """Hash what `configure` reads and what it writes. A missing file counts as False."""
        files = (tree / "configure.py", bazelrc, tree / "tools" / "python_bin_path.sh")
        hashes = [file_sha256(file) if file.is_file() else False for file in files]
        return key_of(workspace, answers, launcher, hashes)

    stamp = Stamp(tree.with_name("configured.json"))
    if stamp.matches(state=state()):
        return

    bazelrc.unlink(missing_ok=True)
    argv = [run.text(word) for word in action.argv]
    env = {**commands.variables(workspace, run), **answers}
    done = commands.run_in_tree(argv, env, workspace, run)
    _require_success("configure", done, run)
    if not bazelrc.is_file():  # It can give up with status 0, as when Bazel is missing.
        raise StepFailed(f"configure wrote no {BAZELRC}.\n{done.last_lines()}", log=run.ctx.log)

    written = without_host_cpu_flags(bazelrc.read_text(errors="replace"))
    wrong = list(mismatches(written, answers))
    if wrong:
        raise StepFailed(
            f"configure did not follow its answers. In {bazelrc}, {'; '.join(wrong)}.",
            "Build the recipe's own release, or fix configure.py with --patch FILE.",
            log=run.ctx.log,
        )
    write_atomically(bazelrc, written)
    stamp.write(state=state())


def _write_launcher(workspace: Workspace, run: Execution) -> str:
    """Write the `bazel` that `configure` finds on PATH, and return the script's text."""
    startup = [run.text(word) for word in workspace.bazel]
    script = _LAUNCHER.format(binary=shlex.quote(startup[0]), command=shlex.join(startup))
    launcher = run.path(workspace.launchers) / "bazel"
    write_atomically(launcher, script)
    launcher.chmod(0o755)
    return script


def without_host_cpu_flags(bazelrc: str) -> str:
    """Remove the CPU flags of the build's own tools from a bazelrc.

    `configure` compiles those tools for the builder's CPU or for the target's. They then crash on a
    builder, a remote worker or a user of the same cache that has a different CPU.
    """
    return _HOST_CPU_FLAG.sub("", bazelrc)


def mismatches(bazelrc: str, answers: Mapping[str, str]) -> Iterator[str]:
    """Yield each way in which the file that `configure` wrote contradicts the answers given."""
    flags = _build_flags(bazelrc)
    variables = {}
    compiler_flags = []
    for flag in flags:
        if flag.startswith(("--copt=", "--cxxopt=")):
            compiler_flags.append(flag.partition("=")[2])
        elif "=" in flag:
            # A variable follows `--action_env` after either an equals sign or a space.
            name, _, value = flag.removeprefix("--action_env=").partition("=")
            variables[name] = value

    for name in _ECHOED:
        if name in answers and variables.get(name) != answers[name]:
            yield f"{name} is {variables.get(name, 'missing')}, not {answers[name]}"

    asked = answers.get("CC_OPT_FLAGS", "").split()
    for flag in asked:
        if flag not in compiler_flags:
            yield f"the flag {flag} is missing"
    for flag in compiler_flags:
        if flag.startswith("-m") and flag not in asked:
            yield f"the flag {flag} was not asked for"

    for gpu in ("CUDA", "ROCM"):
        is_on = f"--config={gpu.lower()}" in flags
        is_wanted = answers.get(f"TF_NEED_{gpu}") == "1"
        if is_on != is_wanted:
            yield f"{gpu} is {'on' if is_on else 'off'}"


def _build_flags(bazelrc: str) -> list[str]:
    """Return the flags that a bazelrc gives to `bazel build --config=opt`."""
    flags = []
    for line in bazelrc.splitlines():
        try:
            words = shlex.split(line, comments=True)
        except ValueError:  # It has an unclosed quote.
            continue
        if words and words[0] in ("build", "build:opt"):
            flags += words[1:]
    return flags


# Fetching and compiling


@perform.register
def _fetch(action: Fetch, run: Execution) -> None:
    """Fetch the dependencies, unless their declarations are unchanged: analysis takes minutes."""
    tree = run.path(action.workspace.tree)
    argv = commands.without_placement(commands.command_line(action, run))
    # Neither the toolchain nor the compiler's flags change what is downloaded.
    settings = [word for word in argv if TOOLCHAIN_VARIABLE not in word]
    settings += (tree / BAZELRC).read_text(errors="replace").splitlines()
    settings = [setting for setting in settings if "copt=" not in setting]

    key = key_of(settings, _dependency_files(tree))
    stamp = Stamp(run.path(action.workspace.outputs) / "out" / "fetched.json", key=key)
    if stamp.matches():
        return
    done = commands.build(action, run)
    _require_success("Bazel", done, run, _FETCH_FIX)
    stamp.write()


@perform.register
def _canary(action: Canary, run: Execution) -> None:
    """Build the canary, unless it has passed with this toolchain, flags and dependencies."""
    tree = run.path(action.workspace.tree)
    output_base = run.path(action.workspace.outputs) / "out"
    argv = commands.without_placement(commands.command_line(action, run))
    key = key_of(argv, action.labels, file_sha256(tree / BAZELRC), _dependency_files(tree))
    stamp = Stamp(output_base / "canary.json", key=key)
    if stamp.matches():
        return

    # Another release may lack some of the libraries. Each round drops at least one of those.
    labels = canary.fetched(action.labels, output_base / "external")
    while True:
        log_start = _log_size(run)
        with canary.package(tree, labels):
            done = commands.build(action, run)
        if done.ok:
            break
        unusable = canary.unusable(labels, done.tail)
        if not unusable:
            break
        labels = [label for label in labels if label not in unusable]

    left_out = [label for label in action.labels if label not in labels]
    if left_out:
        run.ctx.reporter.note(f"Not in this build, so not tried first: {' '.join(left_out)}")
    _require_compiled(done, log_start, run, _CANARY_FIX)
    run.receipt.build.canary = {"labels": labels, "actions": output.process_counts(done.tail)}
    stamp.write()


@perform.register
def _compile(action: Compile, run: Execution) -> None:
    log_start = _log_size(run)
    done = commands.build(action, run)
    _require_compiled(done, log_start, run)
    run.receipt.build.actions = output.process_counts(done.tail)


def _dependency_files(tree: Path) -> list[tuple[str, str]]:
    """Return the name and hash of each file that defines Bazel's downloads and their builds."""
    files = []
    for pattern in _DEPENDENCY_FILES:
        files += [path for path in tree.glob(pattern) if path.is_file()]
    return [(str(path.relative_to(tree)), file_sha256(path)) for path in sorted(files)]


def _require_success(
    program: str, done: process.Completed, run: Execution, fix: str = "", cause: str = ""
) -> None:
    """Raise if the program failed. Without a `cause`, the end of its output is searched for one."""
    if done.ok:
        return
    cause = cause or output.errors(done.tail) or done.last_lines()
    fix = _FIXES.get((program, done.status), fix)
    raise StepFailed(f"{program} {done.ending}.\n{cause}".rstrip(), fix, log=run.ctx.log)


def _log_size(run: Execution) -> int:
    return run.ctx.log.stat().st_size if run.ctx.log.exists() else 0


def _require_compiled(done: process.Completed, start: int, run: Execution, fix: str = "") -> None:
    """Report all that failed in the run of Bazel whose output begins at `start` in the log.

    The end of the output is not enough, since Bazel may go on for hours after an error.
    """
    if done.ok:
        return
    with run.ctx.log.open("rb") as log:
        log.seek(start)
        failures = output.read_failures(process.as_text(line) for line in log)
    if failures.files and not fix:
        fix = _COMPILE_FIX
    _require_success("Bazel", done, run, fix, failures.report())


# Packaging


@perform.register
def _package(action: Package, run: Execution) -> None:
    tree = run.path(action.workspace.tree)
    into = run.path(action.into)
    if action.workspace.makes_wheel:
        bazels_wheel = _built_wheel(tree, run)
        key = file_sha256(bazels_wheel)
    else:
        bazels_wheel = None
        key = key_of(action.workspace, list(_packaged_files(tree)), file_sha256(tree / SETUP_PY))

    stamp = Stamp(into.with_name(f"{into.name}.json"), key=key)
    wheel = stamp.wheel_in(into)
    if wheel is None:
        wheel = _copy_wheel(bazels_wheel, into) if bazels_wheel else _make_wheel(action, run)
        stamp.write(wheel=wheel.name, sha256=file_sha256(wheel))

    digest = stamp.get("sha256")
    run.known[action.saves] = str(wheel)
    run.record_hash(wheel, digest)
    if action.output:
        wheel = _deliver(wheel, digest, Path(action.output), run)
    run.receipt.wheel = str(wheel)


def _built_wheel(tree: Path, run: Execution) -> Path:
    """Return the wheel that Bazel made. One of another release may be left beside it."""
    wheels = list((tree / WHEEL_HOUSE).glob(f"*-{trees.version_in(tree)}*.whl"))
    if not wheels:
        raise StepFailed(f"Bazel left no wheel in {tree / WHEEL_HOUSE}.", log=run.ctx.log)
    return max(wheels, key=lambda wheel: wheel.stat().st_mtime_ns)


def _copy_wheel(wheel: Path, into: Path) -> Path:
    shutil.rmtree(into, ignore_errors=True)
    into.mkdir(parents=True)
    return Path(shutil.copyfile(wheel, into / wheel.name))


def _packaged_files(tree: Path) -> Iterator[tuple[str, int, int]]:
    """Yield the path, size and mtime of each file for the wheel, following Bazel's links."""
    for top, folders, names in os.walk(tree / f"{PACKAGER}.runfiles", followlinks=True):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(names):
            if name == "MANIFEST":
                continue
            path = os.path.join(top, name)
            with suppress(FileNotFoundError):
                status = os.stat(path)
                yield path, status.st_size, status.st_mtime_ns


def _make_wheel(action: Package, run: Execution) -> Path:
    """Make the wheel with the script that Bazel built."""
    tree = run.path(action.workspace.tree)
    into = run.path(action.into)
    script = run.text(action.argv[0])
    partial = run.path(action.argv[1])
    env = commands.variables(action.workspace, run)
    # The script copies gigabytes into TMPDIR, and leaves them there if it is killed.
    scratch = tree.with_name("packaging")
    for folder in (scratch, partial):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
    try:
        run.run([script, partial], env={**env, "TMPDIR": str(scratch)}, cwd=tree)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    wheels = list(partial.glob("*.whl"))
    if len(wheels) != 1:
        raise StepFailed(
            f"build_pip_package left {len(wheels)} wheels in {partial}.", log=run.ctx.log
        )
    shutil.rmtree(into, ignore_errors=True)
    return partial.rename(into) / wheels[0].name


def _deliver(wheel: Path, digest: str, folder: Path, run: Execution) -> Path:
    """Copy the wheel to the user's folder, and return the copy's path.

    Builds for two CPUs share a file name, so a different wheel there is renamed, not overwritten.
    """
    target = folder / wheel.name
    if target.is_file() and file_sha256(target) == digest:
        return target
    partial = folder / f".{wheel.name}.partial"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(wheel, partial)
        if target.is_file():
            kept = target.rename(folder / f"{wheel.name}.{file_sha256(target)[:8]}.old")
            run.ctx.reporter.note(f"The wheel that was there is now {kept}")
        return partial.replace(target)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise StepFailed(
            f"Cannot write the wheel to {folder}: {error.strerror}.",
            f"Name another --output. The wheel is safe at {wheel}.",
        ) from error

"""Configuring, fetching, compiling and packaging TensorFlow."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tfrecipes.engine.actions.dispatch import perform
from tfrecipes.engine.bazel import canary, commands, compile_errors
from tfrecipes.engine.execution import Execution
from tfrecipes.fetch.downloads import chosen_mirror
from tfrecipes.knowledge.bazel import trees
from tfrecipes.model import StepFailed
from tfrecipes.model.bazel import (
    BAZELRC,
    CACHES,
    CACHES_LINK,
    IF_DEFINED,
    MIRROR_LINK,
    PACKAGER,
    SETUP_PY,
    TOOLCHAIN_VARIABLE,
    WHEEL_HOUSE,
    BazelBuild,
    Canary,
    Compile,
    Configure,
    Fetch,
    Notice,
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


@perform.register
def _notice(action: Notice, run: Execution) -> None:
    run.ctx.reporter.note(run.text(action.text))


@perform.register
def _configure(action: Configure, run: Execution) -> None:
    workspace = action.workspace
    tree = run.path(workspace.tree)
    startup = [run.text(word) for word in workspace.bazel]
    launcher = run.path(workspace.launchers) / "bazel"
    script = _LAUNCHER.format(binary=shlex.quote(startup[0]), command=shlex.join(startup))
    write_atomically(launcher, script)
    launcher.chmod(0o755)

    answers = {name: run.text(value) for name, value in action.answers.items()}
    env = {**commands.variables(workspace, run), **answers}
    outputs = (tree / BAZELRC, tree / "tools" / "python_bin_path.sh")
    stamp = Stamp(tree.with_name("configured.json"))

    def state() -> str:
        files = (tree / "configure.py", *outputs)
        return key_of(
            workspace, answers, script, [file.is_file() and file_sha256(file) for file in files]
        )

    if stamp.matches(state=state()):
        return
    outputs[0].unlink(missing_ok=True)
    done = _run([run.text(word) for word in action.argv], env, workspace, run)
    _require_success("configure", done, run)
    if not outputs[0].is_file():  # It can give up with status 0, as when Bazel is missing.
        raise StepFailed(f"configure wrote no {BAZELRC}.\n{done.last_lines()}", log=run.ctx.log)
    written = commands.without_host_cpu_flags(outputs[0].read_text(errors="replace"))
    wrong = list(commands.mismatches(written, answers))
    if wrong:
        raise StepFailed(
            f"configure did not follow its answers. In {outputs[0]}, {'; '.join(wrong)}.",
            "Build the recipe's own release, or fix configure.py with --patch FILE.",
            log=run.ctx.log,
        )
    write_atomically(outputs[0], written)
    stamp.write(state=state())


@perform.register
def _fetch(action: Fetch, run: Execution) -> None:
    """Fetch the dependencies, unless their declarations are unchanged: analysis takes minutes."""
    tree = run.path(action.workspace.tree)
    argv = [word for word in _command(action, run) if TOOLCHAIN_VARIABLE not in word]
    answers = (tree / BAZELRC).read_text(errors="replace").splitlines()
    key = key_of(
        [word for word in (*commands.without_placement(argv), *answers) if "copt=" not in word],
        _dependency_files(tree),
    )
    stamp = Stamp(run.path(action.workspace.outputs) / "out" / "fetched.json", key=key)
    if not stamp.matches():
        _require_success("Bazel", _build(action, run), run, _FETCH_FIX)
        stamp.write()


@perform.register
def _canary(action: Canary, run: Execution) -> None:
    """Build the canary, unless it has passed with this toolchain, flags and dependencies."""
    tree, base = run.path(action.workspace.tree), run.path(action.workspace.outputs) / "out"
    argv = commands.without_placement(_command(action, run))
    key = key_of(argv, action.labels, file_sha256(tree / BAZELRC), _dependency_files(tree))
    stamp = Stamp(base / "canary.json", key=key)
    if stamp.matches():
        return
    labels = canary.fetched(action.labels, base / "external")
    while True:
        start = _log_size(run)
        with canary.package(tree, labels):
            done = _build(action, run)
        unusable = [] if done.ok else canary.unusable(labels, done.tail)
        if not unusable:
            break
        labels = [label for label in labels if label not in unusable]
    if left_out := [label for label in action.labels if label not in labels]:
        run.ctx.reporter.note(f"Not in this build, so not tried first: {' '.join(left_out)}")
    _require_compiled(done, start, run, _CANARY_FIX)
    run.receipt.build.canary = {"labels": labels, "actions": commands.process_counts(done.tail)}
    stamp.write()


@perform.register
def _compile(action: Compile, run: Execution) -> None:
    start = _log_size(run)
    done = _build(action, run)
    _require_compiled(done, start, run)
    run.receipt.build.actions = commands.process_counts(done.tail)


def _dependency_files(tree: Path) -> list[tuple[str, str]]:
    """Return the name and hash of each file that defines Bazel's downloads and their builds."""
    patterns = ("WORKSPACE", ".bazelrc", "tensorflow/workspace*.bzl", "third_party/**/*")
    files = sorted(path for pattern in patterns for path in tree.glob(pattern) if path.is_file())
    return [(str(path.relative_to(tree)), file_sha256(path)) for path in files]


def _command(action: BazelBuild, run: Execution) -> list[str]:
    version = run.receipt.build.bazel or ""
    argv = commands.one_flag_each(run.text(word) for word in action.argv)
    if not trees.defines_config(run.path(action.workspace.tree), IF_DEFINED):
        argv = [word for word in argv if word != f"--config={IF_DEFINED}"]
    return commands.adapted(argv, version)


def _build(action: BazelBuild, run: Execution) -> process.Completed:
    workspace = action.workspace
    argv = _command(action, run)
    run.path(CACHES).mkdir(parents=True, exist_ok=True)
    _link(run.path(CACHES_LINK), run.path(CACHES))
    if isinstance(mirror := chosen_mirror(run.ctx.mirror), Path):
        _link(run.path(MIRROR_LINK), mirror)
        argv.append(f"--distdir={run.path(MIRROR_LINK)}")

    launchers, outputs = run.path(workspace.launchers), run.path(workspace.outputs)
    commands.end_stray_actions(launchers)
    _forget_other_toolchain(outputs, run.text(action.toolchain))
    try:
        return _run(argv, commands.variables(workspace, run), workspace, run)
    finally:
        commands.end_stray_actions(launchers)


def _link(link: Path, folder: Path) -> None:
    link.unlink(missing_ok=True)
    link.symlink_to(folder)


def _run(
    argv: list[str], env: dict[str, str | None], workspace: Workspace, run: Execution
) -> process.Completed:
    """Run a command that starts Bazel and show its progress. Repair a corrupt Bazel once."""

    def show(line: str) -> None:
        if state := commands.progress(line):
            run.ctx.reporter.progress(*state)
        run.ctx.reporter.status(line)

    def attempt() -> process.Completed:
        tree = run.path(workspace.tree)
        try:
            return process.run(argv, env=env, cwd=tree, log=run.ctx.log, on_line=show, check=False)
        finally:
            # Bazel's own log holds its whole command line and every variable, passwords and all.
            for log in run.path(workspace.outputs).glob("out/java.log*"):
                log.unlink()

    done = attempt()
    if not done.ok and "corrupt installation" in done.tail:
        run.ctx.reporter.note("Bazel's unpacked files are damaged: unpacking them again.")
        shutil.rmtree(run.path(workspace.outputs) / "install")
        done = attempt()
    return done


def _require_success(
    program: str, done: process.Completed, run: Execution, fix: str = "", cause: str = ""
) -> None:
    if not done.ok:
        cause = cause or commands.errors(done.tail) or done.last_lines()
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
        failures = compile_errors.read(process.as_text(line) for line in log)
    if failures.files and not fix:
        fix = _COMPILE_FIX
    _require_success("Bazel", done, run, fix, failures.report())


def _forget_other_toolchain(outputs: Path, toolchain: str) -> None:
    """Make Bazel detect the compiler again if the toolchain has changed.

    Bazel caches a compiler's include folders until its path changes, which an upgrade does not do.
    """
    stamp = Stamp(outputs.with_name("toolchain.json"), toolchain=toolchain)
    if not stamp.matches():
        for marker in outputs.glob("out/external/@local_config_*.marker"):
            marker.unlink()
        stamp.write()


@perform.register
def _package(action: Package, run: Execution) -> None:
    tree, into = run.path(action.workspace.tree), run.path(action.into)
    env = commands.variables(action.workspace, run)
    if built := _built_wheel(tree, run) if action.workspace.makes_wheel else None:
        key = file_sha256(built)
    else:
        key = key_of(action.workspace, list(_packaged_files(tree)), file_sha256(tree / SETUP_PY))
    stamp = Stamp(into.with_name(f"{into.name}.json"), key=key)
    wheel = stamp.wheel_in(into)
    if wheel is None:
        wheel = _copy_wheel(built, into) if built else _make_wheel(action, env, run)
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
        for path in (os.path.join(top, name) for name in sorted(names) if name != "MANIFEST"):
            with suppress(FileNotFoundError):
                status = os.stat(path)
                yield path, status.st_size, status.st_mtime_ns


def _make_wheel(action: Package, env: dict[str, str | None], run: Execution) -> Path:
    tree, into = run.path(action.workspace.tree), run.path(action.into)
    script, partial = run.text(action.argv[0]), run.path(action.argv[1])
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

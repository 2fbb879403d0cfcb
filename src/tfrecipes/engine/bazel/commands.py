"""Running Bazel: its variables, its command line, and the processes that it leaves behind.

Bazel always runs with `--batch`: as one process of our own group, with no server to outlive us.
"""

from __future__ import annotations

import base64
import os
import re
import shutil
import signal
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tfrecipes.engine.bazel import output
from tfrecipes.engine.execution import Execution
from tfrecipes.fetch.downloads import chosen_mirror
from tfrecipes.knowledge.bazel import trees
from tfrecipes.model import BadInput, version_tuple
from tfrecipes.model.bazel import (
    CACHES,
    CACHES_LINK,
    MIRROR_LINK,
    OPTIONAL_CONFIG,
    TOOLCHAIN_VARIABLE,
    BazelBuild,
    Workspace,
)
from tfrecipes.system import process
from tfrecipes.system.stamps import Stamp
from tfrecipes.system.work_context import WorkContext

#: These variables, and every `TF_*`, would change what `configure` writes or Bazel picks.
_UNSET = (
    "CC",
    "CUDA_TOOLKIT_PATH",
    "CUDNN_INSTALL_PATH",
    "INCLUDEDIR",
    "LIBDIR",
    "PREFIX",
    "PYTHON_BIN_PATH",
    "PYTHON_LIB_PATH",
    "TEST_TMPDIR",
)
#: Flags that choose where actions run and where results are kept, and change no result.
_PLACEMENT = re.compile(r"--(jobs|local_|remote_|disk_cache|distdir|(spawn_)?strategy)")
#: Bazel's options that hand one flag to the compiler or the linker.
_TOOL_OPTIONS = ("--copt", "--host_copt", "--linkopt", "--host_linkopt")


def variables(workspace: Workspace, run: Execution) -> dict[str, str | None]:
    """Return the variables to set, or to unset (None), for a command of this build."""
    env: dict[str, str | None] = dict.fromkeys(_UNSET)
    for name in os.environ:
        if name.startswith("TF_"):
            env[name] = None
    for name, value in workspace.env.items():
        env[name] = run.text(value)
    return env


def bazel_version(binary: Path, tree: Path, ctx: WorkContext) -> str:
    """Return Bazel's version, or an empty string if it is unknown.

    The command runs in the source tree, because Bazelisk reads the version to use from there.
    """
    done = process.run([binary, "--version"], cwd=tree, log=ctx.log, check=False, timeout=600)
    match = re.search(r"^bazel (\d+\.\d+\.\d+)", done.tail, re.MULTILINE)
    return match[1] if done.ok and match else ""


def build(action: BazelBuild, run: Execution) -> process.Completed:
    """Run `bazel build`. The caller judges how it ended."""
    workspace = action.workspace
    argv = command_line(action, run)
    run.path(CACHES).mkdir(parents=True, exist_ok=True)
    _link(run.path(CACHES_LINK), run.path(CACHES))
    mirror = chosen_mirror(run.ctx.mirror)
    if isinstance(mirror, Path):
        _link(run.path(MIRROR_LINK), mirror)
        argv.append(f"--distdir={run.path(MIRROR_LINK)}")

    launchers = run.path(workspace.launchers)
    _end_stray_actions(launchers)
    _forget_other_toolchain(run.path(workspace.outputs), run.text(action.toolchain))
    try:
        return run_in_tree(argv, variables(workspace, run), workspace, run)
    finally:
        _end_stray_actions(launchers)


def _link(link: Path, folder: Path) -> None:
    link.unlink(missing_ok=True)
    link.symlink_to(folder)


def run_in_tree(
    argv: list[str], env: dict[str, str | None], workspace: Workspace, run: Execution
) -> process.Completed:
    """Run a command that starts Bazel and show its progress. Repair a corrupt Bazel once."""

    def show(line: str) -> None:
        if counts := output.progress(line):
            finished, known = counts
            run.ctx.reporter.progress(finished, known)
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


def _forget_other_toolchain(outputs: Path, toolchain: str) -> None:
    """Make Bazel detect the compiler again if the toolchain has changed.

    Bazel caches a compiler's include folders until its path changes, which an upgrade does not do.
    """
    stamp = Stamp(outputs.with_name("toolchain.json"), toolchain=toolchain)
    if not stamp.matches():
        for marker in outputs.glob("out/external/@local_config_*.marker"):
            marker.unlink()
        stamp.write()


def command_line(action: BazelBuild, run: Execution) -> list[str]:
    """Return the planned command, fitted to the source tree and the Bazel that are really there."""
    argv = one_flag_each(run.text(word) for word in action.argv)
    if not trees.defines_config(run.path(action.workspace.tree), OPTIONAL_CONFIG):
        argv = [word for word in argv if word != f"--config={OPTIONAL_CONFIG}"]
    return adapted(argv, run.receipt.build.bazel or "")


def one_flag_each(argv: Iterable[str]) -> list[str]:
    """Repeat an option such as `--copt=` for each line of its value, which may have none."""
    words = []
    for word in argv:
        option, equals, value = word.partition("=")
        if equals and option in _TOOL_OPTIONS:
            words += [f"{option}={flag}" for flag in value.splitlines()]
        else:
            words.append(word)
    return words


def without_placement(argv: list[str]) -> list[str]:
    """Return the command without the flags that only choose where work runs or is cached."""
    return [word for word in argv if not _PLACEMENT.match(word)]


def adapted(argv: list[str], version: str) -> list[str]:
    """Adapt a planned command to this version of Bazel.

    `--host_action_env` exists from 3.7 on. A gRPC URL's user and password move into a header,
    since Bazel reads them only in HTTP URLs.
    """
    words = []
    headers = []
    for word in argv:
        flag, _, value = word.partition("=")
        if flag == "--host_action_env" and version_tuple(version) < (3, 7):
            continue
        if flag in ("--remote_cache", "--remote_executor") and re.match(r"grpcs?://[^/]*@", value):
            if version_tuple(version) < (3,):
                raise BadInput(
                    f"Bazel {version} cannot send a password to a gRPC service.",
                    "Use the cache's HTTP address, or a proxy that signs in for you.",
                )
            url = urlsplit(value)
            secret, _, host = url.netloc.rpartition("@")
            token = base64.b64encode(unquote(secret).encode()).decode()
            headers = [f"--remote_header=authorization=Basic {token}"]
            word = f"{flag}={url._replace(netloc=host).geturl()}"
        words.append(word)
    return [*words, *headers]


def _end_stray_actions(launchers: Path) -> None:
    """Kill the compilers of a build whose Bazel was killed, before they write over newer work.

    Bazel gives each action a session of its own, beyond the reach of a signal to our group. Such
    a process is known by two variables that only this build's actions have.
    """
    our_path = f"PATH={launchers}:".encode()
    toolchain = f"{TOOLCHAIN_VARIABLE}=".encode()
    for pid, environment in _environments():
        has_our_path = any(entry.startswith(our_path) for entry in environment)
        has_toolchain = any(entry.startswith(toolchain) for entry in environment)
        if has_our_path and has_toolchain:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)


def _environments() -> Iterator[tuple[int, list[bytes]]]:
    """Yield the id and the `NAME=value` entries of each process that we may inspect."""
    if Path("/proc/self/environ").exists():
        for name in os.listdir("/proc"):
            if name.isdigit():
                with suppress(OSError):
                    yield int(name), Path("/proc", name, "environ").read_bytes().split(b"\0")
        return

    # macOS has no /proc. With -E, its ps prints the variables after the command.
    listing = process.ask(["/bin/ps", "-xEww", "-o", "pid=,command="]) or ""
    for line in listing.encode().splitlines():
        words = line.split()
        if words and words[0].isdigit():
            yield int(words[0]), words[1:]

"""Running Bazel and reading what it and `configure` write.

Bazel always runs with `--batch`: as one process of our own group, with no server to outlive us.
"""

from __future__ import annotations

import base64
import os
import re
import shlex
import signal
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tfrecipes.engine.execution import Execution
from tfrecipes.model import BadInput, version_tuple
from tfrecipes.model.bazel import TOOLCHAIN_VARIABLE, Workspace
from tfrecipes.system import process
from tfrecipes.system.work_context import WorkContext

#: These variables, and every `TF_*`, would change what `configure` writes or Bazel picks.
_UNSET = (
    *("CC", "CUDA_TOOLKIT_PATH", "CUDNN_INSTALL_PATH", "INCLUDEDIR", "LIBDIR", "PREFIX"),
    *("PYTHON_BIN_PATH", "PYTHON_LIB_PATH", "TEST_TMPDIR"),
)
#: The answers that `configure` passes on to Bazel as they are.
_ECHOED = ("PYTHON_BIN_PATH", "TF_CUDA_COMPUTE_CAPABILITIES", "TF_CUDA_PATHS")
_HOST_CPU_FLAG = re.compile(r"^build(:opt)? --host_copt=-m\S+\n", re.MULTILINE)
_ERROR = re.compile(r"^(ERROR|FATAL|[\w.]*Error\b)|\berror: |Error downloading|Killed")
#: A line that starts with a linker's name, or one of the forms that linkers print without it.
_LINKER = re.compile(
    r"^(\S*[/-])?(ld|ld64|lld)(\.\w+)?: (?!warning)"
    r"|^(Undefined symbols|duplicate symbol|>>> )|, referenced from:$"
    r"|undefined reference|multiple definition|first defined here|relocation truncated"
)
#: Flags that choose where actions run and where results are kept, and change no result.
_PLACEMENT = re.compile(r"--(jobs|local_|remote_|disk_cache|distdir|(spawn_)?strategy)")
#: Bazel's options that hand one flag to the compiler or the linker.
_TOOL_OPTIONS = ("--copt", "--host_copt", "--linkopt", "--host_linkopt")
_PROGRESS = re.compile(r"\[(\d[\d,]{0,12}) / (\d[\d,]{0,12})\]")


def variables(workspace: Workspace, run: Execution) -> dict[str, str | None]:
    """Return the variables to set, or to unset (None), for a command of this build."""
    unset = (*_UNSET, *(name for name in os.environ if name.startswith("TF_")))
    return {**dict.fromkeys(unset), **{name: run.text(v) for name, v in workspace.env.items()}}


def bazel_version(binary: Path, tree: Path, ctx: WorkContext) -> str:
    """Return Bazel's version, or an empty string if it is unknown.

    The command runs in the source tree, because Bazelisk reads the version to use from there.
    """
    done = process.run([binary, "--version"], cwd=tree, log=ctx.log, check=False, timeout=600)
    match = re.search(r"^bazel (\d+\.\d+\.\d+)", done.tail, re.MULTILINE)
    return match[1] if done.ok and match else ""


def progress(line: str) -> tuple[int, int] | None:
    """Return the numbers of finished and known actions in `[1,234 / 5,678] Compiling x`."""
    match = _PROGRESS.match(line)
    if not match:
        return None
    return int(match[1].replace(",", "")), int(match[2].replace(",", ""))


def errors(output: str) -> str:
    """Extract the errors of Bazel, its compilers and its linker from the progress and warnings.

    If there are many, the first few and the last few are kept, since a linker ends with a summary.
    """
    lines: list[str] = []
    linking = False
    for line in output.splitlines():
        # Apple's linker indents the symbols and the files under its message.
        linking = bool(_LINKER.search(line)) or (linking and line.startswith((" ", "\t")))
        if linking or _ERROR.search(line):
            lines.append(shortened(line))
    lines = list(dict.fromkeys(lines))
    if len(lines) > 14:
        lines[10:-3] = [f"... and {len(lines) - 13} more lines, in the log"]
    return "\n".join(lines)


def shortened(line: str) -> str:
    """Cut the middle out of a very long line, such as one that spells out a template's type."""
    return line if len(line) <= 400 else f"{line[:250]} ... {line[-145:]}"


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


def process_counts(output: str) -> dict[str, int]:
    """Count the actions by how they ran, from `INFO: 5 processes: 3 remote cache hit, 2 local.`"""
    summaries = re.findall(r"^INFO: \d+ process(?:es)?:?(.*)\.$", output, re.MULTILINE)
    pairs = re.findall(r"(\d+) ([^,]+)", summaries[-1]) if summaries else []
    return {kind: int(count) for count, kind in pairs if kind != "internal"}


def without_host_cpu_flags(bazelrc: str) -> str:
    """Remove the CPU flags of the build's own tools from a bazelrc.

    `configure` compiles those tools for the builder's CPU or for the target's. They then crash on a
    builder, a remote worker or a user of the same cache that has a different CPU.
    """
    return _HOST_CPU_FLAG.sub("", bazelrc)


def mismatches(bazelrc: str, answers: Mapping[str, str]) -> Iterator[str]:
    """Yield each way in which the file that `configure` wrote contradicts the answers given."""
    flags = []
    for line in bazelrc.splitlines():
        with suppress(ValueError):
            words = shlex.split(line, comments=True)
            if words and words[0] in ("build", "build:opt"):
                flags += words[1:]
    written = dict(
        flag.removeprefix("--action_env=").partition("=")[::2] for flag in flags if "=" in flag
    )
    for name in _ECHOED:
        if name in answers and written.get(name) != answers[name]:
            yield f"{name} is {written.get(name, 'missing')}, not {answers[name]}"
    asked = answers.get("CC_OPT_FLAGS", "").split()
    copts = [flag.partition("=")[2] for flag in flags if flag.startswith(("--copt=", "--cxxopt="))]
    yield from (f"the flag {flag} is missing" for flag in asked if flag not in copts)
    for flag in copts:
        if flag.startswith("-m") and flag not in asked:
            yield f"the flag {flag} was not asked for"
    for config, name in (("cuda", "TF_NEED_CUDA"), ("rocm", "TF_NEED_ROCM")):
        enabled = f"--config={config}" in flags
        if enabled != (answers.get(name) == "1"):
            yield f"{config.upper()} is {'on' if enabled else 'off'}"


def adapted(argv: list[str], version: str) -> list[str]:
    """Adapt a planned command to this version of Bazel.

    `--host_action_env` exists from 3.7 on. A gRPC URL's user and password move into a header,
    since Bazel reads them only in HTTP URLs.
    """
    words, headers = [], []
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


def end_stray_actions(launchers: Path) -> None:
    """Kill the compilers of a build whose Bazel was killed, before they write over newer work.

    Bazel gives each action a session of its own, beyond the reach of a signal to our group. Such
    a process is known by two variables that only this build's actions have.
    """
    marks = (f"PATH={launchers}:".encode(), f"{TOOLCHAIN_VARIABLE}=".encode())
    for pid, environment in _environments():
        if all(any(entry.startswith(mark) for entry in environment) for mark in marks):
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)


def _environments() -> Iterator[tuple[int, list[bytes]]]:
    if Path("/proc/self/environ").exists():
        for name in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError):
                yield int(name), Path("/proc", name, "environ").read_bytes().split(b"\0")
    else:
        listing = process.ask(["/bin/ps", "-xEww", "-o", "pid=,command="]) or ""
        for words in map(bytes.split, listing.encode().splitlines()):
            if words and words[0].isdigit():
                yield int(words[0]), words[1:]

"""Asking a compiler which flags it knows and how new it is, and giving it older headers."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tfrecipes.conda.channel import channel_url
from tfrecipes.engine.actions.dispatch import perform
from tfrecipes.engine.execution import Execution
from tfrecipes.machines.detect_tools import parse_version
from tfrecipes.model import StepFailed, version_tuple
from tfrecipes.model.bazel import ChooseFlag, CopyHeaders, JudgeClang, UseOldCxx
from tfrecipes.system import process
from tfrecipes.system.storage import write_atomically
from tfrecipes.system.work_context import QUIET, WorkContext

#: These headers reach most of the C library, whose own are still the system's.
_USES_HEADERS = """\
#include <cmath>
#include <iostream>
#include <thread>
static_assert(_LIBCPP_VERSION == {version}, "the compiler used other C++ headers");
"""


@perform.register
def _copy_headers(action: CopyHeaders, run: Execution) -> None:
    for name, path in action.headers.items():
        source = run.path(path)
        target = run.path(action.into) / name
        if source.is_file():
            write_atomically(target, source.read_bytes())
            continue
        for file in source.glob("*"):  # A folder that does not exist has none.
            if file.is_file():
                write_atomically(target / file.name, file.read_bytes())


def accepts(compiler: Sequence[str], flag: str, ctx: WorkContext = QUIET) -> bool:
    """Return whether a shared library compiles and links with this flag."""
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "probe.c")
        source.write_text("int probe(void) { return 0; }\n", encoding="utf-8")
        argv = [*compiler, flag, "-shared", str(source), "-o", str(source.with_suffix(".so"))]
        return process.run(argv, log=ctx.log, check=False).ok


@perform.register
def _choose_flag(action: ChooseFlag, run: Execution) -> None:
    compiler = [run.text(word) for word in action.compiler]
    accepted = _probe(compiler, action.flag, run)
    run.known[action.saves] = action.flag if accepted else ""


def _probe(compiler: Sequence[str], flag: str, run: Execution) -> bool:
    """Return whether the compiler accepts the flag, and put the answer in the receipt."""
    accepted = accepts(compiler, flag, run.ctx)
    earlier = run.receipt.build.accepted or {}
    run.receipt.build.accepted = {**earlier, flag: accepted}
    return accepted


@perform.register
def _use_old_cxx(action: UseOldCxx, run: Execution) -> None:
    compiler = [run.text(word) for word in action.compiler]
    _, version = _identify(compiler, run)
    # A compiler that hides its age is taken for a new one: the test file shows if that is wrong.
    if version and version_tuple(version)[0] <= action.up_to:
        run.known[action.saves] = ""
        return

    headers = _fetch_headers(action, run)
    write_atomically(run.path(action.overlay), _overlay(headers, action.shown_at))
    flags = [run.text(flag) for flag in action.all_flags]
    for flag in action.probed:
        if _probe([*compiler, "-fsyntax-only"], flag, run):
            flags.append(flag)
    _require_headers_in_use([*compiler, *flags], action, run)
    # One flag a line: `commands.one_flag_each` gives each its own --copt.
    run.known[action.saves] = "\n".join(flags)

    if action.remote:
        run.ctx.reporter.note(
            "Bazel does not send this build's C++ headers to the remote workers. Copy "
            f"{run.text(action.into)} to the same path on each, or every compile there fails."
        )


def _fetch_headers(action: UseOldCxx, run: Execution) -> Path:
    """Download and unpack the library, and return the folder of its headers."""
    from tfrecipes.fetch.archives import unpack
    from tfrecipes.fetch.downloads import fetch

    archive = fetch(f"{channel_url()}/{action.package}", action.sha256, ctx=run.ctx)
    run.record_hash(archive, action.sha256)
    library = run.path(action.into) / "libcxx"
    unpack(archive, library, ctx=run.ctx)
    return library / "include/c++/v1"


def _overlay(headers: Path, shown_at: str) -> str:
    """Return the file that makes clang see each of the headers under `shown_at`."""
    roots = []
    for file in sorted(headers.rglob("*")):
        if file.is_file():  # Only later clangs can map a whole folder at once.
            name = f"{shown_at}/{file.relative_to(headers).as_posix()}"
            roots.append({"type": "file", "name": name, "external-contents": str(file)})
    # Bazel checks the names that clang reports, and would refuse the real ones.
    return json.dumps({"version": 0, "use-external-names": False, "roots": roots}, indent=1)


def _require_headers_in_use(command: Sequence[str], action: UseOldCxx, run: Execution) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "headers.cc")
        source.write_text(_USES_HEADERS.format(version=action.version), encoding="utf-8")
        argv = [*command, "-std=c++14", "-fsyntax-only", str(source)]
        done = process.run(argv, log=run.ctx.log, check=False)
    if not done.ok:
        raise StepFailed(
            f"{command[0]} cannot compile with the C++ headers of this release's time.\n"
            f"{done.last_lines(5)}",
            "Select an earlier Xcode with `sudo xcode-select -s PATH`.",
            log=run.ctx.log,
        )


def _identify(compiler: Sequence[str], run: Execution) -> tuple[str, str]:
    """Return the kind of compiler and its version, both empty if it gives none."""
    output = process.run([*compiler, "--version"], log=run.ctx.log, check=False).tail
    return parse_version("clang", output) or ("", "")


@perform.register
def _judge_clang(action: JudgeClang, run: Execution) -> None:
    compiler = run.text(action.compiler)
    name, version = _identify([compiler], run)
    if name != "apple-clang":
        run.ctx.reporter.note(
            f"{compiler} gives no version of Apple's clang, so its age is unknown."
        )
        return
    verdict = action.known if version_tuple(version)[0] <= action.up_to else action.newer
    run.ctx.reporter.note(f"This Xcode (Apple clang {version}) {verdict}.")

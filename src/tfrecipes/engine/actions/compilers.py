"""Asking a compiler which flags it knows, and how new it is."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path

from tfrecipes.engine.actions.dispatch import perform
from tfrecipes.engine.execution import Execution
from tfrecipes.machines.detect_tools import parse_version
from tfrecipes.model import version_tuple
from tfrecipes.model.compilers import ChooseFlag, JudgeClang
from tfrecipes.system import process
from tfrecipes.system.work_context import QUIET, WorkContext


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
    accepted = accepts(compiler, action.flag, run.ctx)
    run.known[action.saves] = action.flag if accepted else action.otherwise
    run.receipt.build.accepted = {**(run.receipt.build.accepted or {}), action.flag: accepted}


@perform.register
def _judge_clang(action: JudgeClang, run: Execution) -> None:
    compiler = run.text(action.compiler)
    output = process.run([compiler, "--version"], log=run.ctx.log, check=False).tail
    name, version = parse_version("clang", output) or ("", "")
    if name != "apple-clang":
        run.ctx.reporter.note(
            f"{compiler} gives no version of Apple's clang, so its age is unknown."
        )
        return
    verdict = action.known if version_tuple(version)[0] <= action.up_to else action.newer
    run.ctx.reporter.note(f"This Xcode (Apple clang {version}) {verdict}.")

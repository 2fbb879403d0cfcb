"""Commands, jobs, downloads and the smoke test, as steps of a plan."""

from __future__ import annotations

import os
import re
from pathlib import Path

from tfrecipes.engine.actions.dispatch import perform
from tfrecipes.engine.execution import Execution
from tfrecipes.engine.jobs import JOBS
from tfrecipes.model import PYTHON, Download, Job, Notice, Run, Smoke, StepFailed, Unpack
from tfrecipes.smoke import proof
from tfrecipes.smoke.emulation import NoEmulator
from tfrecipes.system import process
from tfrecipes.system.home import cache
from tfrecipes.system.stamps import Stamp
from tfrecipes.system.storage import exclusive, file_sha256, key_of


@perform.register
def _notice(action: Notice, run: Execution) -> None:
    run.ctx.reporter.note(run.text(action.text))


@perform.register
def _job(action: Job, run: Execution) -> None:
    arguments = {name: run.text(value) for name, value in action.arguments.items()}
    result = (action.function or JOBS[action.name])(run, **arguments)
    if result is not None:
        run.receipt.jobs[action.name] = result


@perform.register
def _run(action: Run, run: Execution) -> None:
    if action.creates is None:
        value = _execute(action, run)
    else:
        value = str(_create(action, run))
    if action.saves:
        run.known[action.saves] = value


def _execute(action: Run, run: Execution) -> str:
    def show(line: str) -> None:
        run.ctx.reporter.status(line)
        if action.progress and (match := re.search(action.progress, line)):
            done, total = (float(part.replace(",", "")) for part in match.groups())
            run.ctx.reporter.progress(done, total)

    return process.run(
        [run.text(word) for word in action.argv],
        env={name: run.text(value) for name, value in action.env.items()},
        cwd=None if action.cwd is None else run.path(action.cwd),
        log=run.ctx.log,
        on_line=show,
        capture=action.saves is not None and action.creates is None,
    ).stdout.strip()


def _create(action: Run, run: Execution) -> Path:
    """Run the command unless its output and inputs are unchanged, and return the output path."""
    pattern = run.path(action.creates or "")
    inputs = key_of(
        [run.text(word) for word in action.argv],
        {name: run.text(value) for name, value in action.env.items()},
        run.text(action.cwd or ""),
        [_content(run.text(item)) for item in action.inputs],
    )
    stamp = Stamp(cache("stamps") / f"{key_of(str(pattern))}.json", inputs=inputs)
    with exclusive(pattern, run.ctx.reporter.note):
        output = Path(str(stamp.get("output")))
        if output.exists() and stamp.matches(content=_content(str(output))):
            run.ctx.reporter.note(f"Reusing {output}")
        else:
            stamp.clear()
            _execute(action, run)
            output = newest_match(pattern)
            stamp.write(output=str(output), content=_content(str(output)))
        if output.suffix == ".whl":
            run.record_hash(output, stamp.get("content"))
    return output


def _content(text: str) -> str:
    return file_sha256(Path(text)) if os.path.isabs(text) and os.path.isfile(text) else text


def newest_match(pattern: Path) -> Path:
    """Return the path if it exists, or else the newest match of a `*` in its last part."""
    matches = [pattern] if pattern.exists() else list(pattern.parent.glob(pattern.name))
    if not matches:
        raise StepFailed(f"{pattern} was not made.", "The log shows what was done instead.")
    return max(matches, key=lambda path: path.stat().st_mtime_ns)


@perform.register
def _download(action: Download, run: Execution) -> None:
    from tfrecipes.fetch.downloads import fetch

    path = fetch(
        action.url,
        action.sha256,
        ctx=run.ctx,
        max_mb=action.max_mb,
    )
    if action.executable:
        path.chmod(0o755)
    run.known[action.saves] = str(path)
    run.record_hash(path, path.parent.name)


@perform.register
def _unpack(action: Unpack, run: Execution) -> None:
    from tfrecipes.fetch.archives import unpack

    archive, into = run.path(action.archive), run.path(action.into)
    unpack(archive, into, strip=action.strip, max_mb=action.max_mb, ctx=run.ctx)


@perform.register
def _smoke(action: Smoke, run: Execution) -> None:
    try:
        result = proof.examine(run.path(PYTHON), action, ctx=run.ctx)
    except NoEmulator as error:
        if not action.optional:
            raise
        reason = " ".join(f"{problem.cause} {problem.fix}".strip() for problem in error.problems)
        run.ctx.reporter.note(f"Not tested on an emulated {action.emulate}. {reason}")
        run.receipt.smoke_skipped.append({"emulated": action.emulate, "reason": reason})
        return
    run.receipt.smoke.append(result)
    run.receipt.tensorflow = result["tensorflow"]
    if not result["ok"]:
        raise StepFailed.of(proof.problems(result), log=run.ctx.log)
    run.ctx.reporter.note(proof.summary(result))

"""The smoke test as a step of a plan."""

from __future__ import annotations

from tfrecipes.engine.actions.dispatch import perform
from tfrecipes.engine.execution import Execution
from tfrecipes.model import PYTHON, Smoke, StepFailed
from tfrecipes.smoke import proof
from tfrecipes.smoke.emulation import NoEmulator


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

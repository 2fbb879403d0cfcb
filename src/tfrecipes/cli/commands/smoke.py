"""The `smoke` task."""

from __future__ import annotations

from dataclasses import dataclass

from tfrecipes.cli.command import ENV_HELP, Result, command, table
from tfrecipes.model import Smoke, StepFailed, option
from tfrecipes.system.work_context import Reporter, WorkContext


@dataclass(frozen=True)
class Options:
    env: str = option("", ENV_HELP)
    model: str = option("mlp", "What to train.", choices=(*Smoke.MODELS, "all"))
    device: str = option(
        "any",
        "Where the work must run; `any` takes a GPU if TensorFlow sees one.",
        choices=Smoke.DEVICES,
    )
    data: str = option(
        "", "`mnist` for the full set, or idx or npz files. Default: 5,000 bundled digits."
    )
    emulate: str = option("", "Run under qemu-user as this CPU, such as `westmere`.")
    mirror: str = option("", "A base URL or a folder to try first for `--data mnist`.")


@command("smoke", Options, uses_home=True)
def smoke(options: Options, reporter: Reporter) -> Result:
    """Prove an environment by training a model.

    It checks the numbers, the device, saving and loading, and an LSTM.
    """
    from tfrecipes.envs import environments, in_use
    from tfrecipes.smoke.proof import examine, label, problems, summary
    from tfrecipes.system import home

    prefix = environments.find(options.env, reporter)
    check = Smoke(options.model, options.device, options.data, options.emulate)
    log = home.new_log("smoke")
    ctx = WorkContext(log=log, reporter=reporter, mirror=options.mirror)
    title = f"Train in {prefix.name or prefix.path}"
    with in_use.running_in(prefix), reporter.step("smoke", title):
        result = examine(prefix.python, check, ctx=ctx)

    rows = []
    for item in result["checks"]:
        verdict = "passed" if item["ok"] else "FAILED"
        rows.append((label(item), verdict, item["detail"].splitlines()[0]))
    lines = table(("Check", "Result", "Detail"), rows)
    data = {**result, "python": str(prefix.python), "log": str(log)}
    if not result["ok"]:
        reporter.note("\n".join(lines))
        error = StepFailed.of(problems(result), log=log)
        error.data = data
        raise error
    return Result(data, [*lines, "", summary(result), *result["notes"]])

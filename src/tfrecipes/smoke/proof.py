"""Proving an environment by training in it."""

from __future__ import annotations

import shlex
import time
from pathlib import Path
from typing import Any

from tfrecipes.envs.constraints import pinned_defects
from tfrecipes.envs.payload import run_payload
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.model import BadInput, Problem, Smoke, StepFailed
from tfrecipes.smoke import datasets, emulation
from tfrecipes.system import process
from tfrecipes.system.work_context import QUIET, WorkContext
from tfrecipes.tables import releases

#: The held-out accuracy to beat on MNIST. Other data gets a floor from its own classes.
MNIST_FLOOR = 0.8

_SECONDS_FOR_BUNDLED = 1800
#: What the ML Compute fork logs when it does not use the GPU that it was asked for.
_MLCOMPUTE_FALLBACK = "Switching to the CPU"
_USER_SITE = "import site; print(site.getusersitepackages())"
#: The checks that a GPU which computes wrongly would fail.
_NUMERIC = (
    "matmul",
    "convolution",
    "relu",
    "dense",
    "random",
    "normalisation",
    "dropout",
    "lstm",
    "predictions",
    "loss",
    "accuracy",
)


def smoke(python: Path, check: Smoke, *, ctx: WorkContext = QUIET) -> dict[str, Any]:
    """Run the smoke test and return its result, or raise `StepFailed` with each failed check."""
    result = examine(python, check, ctx=ctx)
    if not result["ok"]:
        raise StepFailed.of(problems(result), log=ctx.log)
    return result


def examine(python: Path, check: Smoke, *, ctx: WorkContext = QUIET) -> dict[str, Any]:
    """Return every check's verdict. Raise an error only if the test could not finish."""
    _check_choice("model", check.model, (*Smoke.MODELS, "all"))
    _check_choice("device", check.device, Smoke.DEVICES)
    launcher: list[str] = []
    if check.emulate:
        launcher = emulation.emulator(check.emulate)
        emulation.check_openblas(check.emulate)
    if stray := stray_plugin(python):
        ctx.reporter.note(f"{stray.cause}\n    {stray.fix}")
    started = time.monotonic()
    data = datasets.locate(check.data, ctx=ctx)
    request = {
        "data": data,
        "floor": MNIST_FLOOR if check.data.lower() in ("", "mnist") else None,
        "device": check.device,
        "models": Smoke.MODELS if check.model == "all" else [check.model],
    }
    reply = run_payload(
        python,
        "train",
        request,
        launcher=launcher,
        ctx=ctx,
        timeout=None if check.data or check.emulate else _SECONDS_FOR_BUNDLED,
    )
    where = f" on an emulated {check.emulate}" if check.emulate else ""
    result = reply.require(f"The smoke test could not run{where}", log=ctx.log)
    if check.device == "gpu" and _MLCOMPUTE_FALLBACK in reply.done.tail:
        for item in result["checks"]:
            if item["name"] == "device":
                item.update(ok=False, detail="asked for gpu, but ML Compute switched to the CPU")
    _excuse_own_pins(result, Prefix(python.parent.parent), ctx)
    return {
        "ok": not _failures(result),
        **result,
        "data": data["name"],
        "emulated": check.emulate,
        "seconds": round(time.monotonic() - started, 2),
    }


def _excuse_own_pins(result: dict[str, Any], prefix: Prefix, ctx: WorkContext) -> None:
    """Turn a failure that the user's own pin is known to cause into a warning."""
    for defect in pinned_defects(prefix):
        for item in result["checks"]:
            if item["name"] == defect.check and not item["ok"]:
                item["pinned"] = defect.pin
                ctx.reporter.note(f"warning: You asked for {defect.pin}. {defect.reason}")


def _failures(result: dict[str, Any]) -> list[dict[str, Any]]:
    return [item for item in result["checks"] if not item["ok"] and "pinned" not in item]


def problems(result: dict[str, Any]) -> list[Problem]:
    """Return the checks that failed, each with its remedy."""
    return [
        Problem(f"The check '{label(item)}' failed: {item['detail']}", _fix(item["name"], result))
        for item in _failures(result)
    ]


def label(item: dict[str, Any]) -> str:
    return f"{item['model']} {item['name']}".strip()


def summary(result: dict[str, Any]) -> str:
    """Summarise a run that passed, in one line."""
    scores = ", ".join(f"{run['model']} to {run['accuracy']:.1%}" for run in result["models"])
    device = f"an emulated {result['emulated']}" if result["emulated"] else result["device"]
    trained = f"TensorFlow {result['tensorflow']} trained {scores} on {result['data']} ({device})"
    failed = [label(item) for item in result["checks"] if not item["ok"]]
    if failed:
        return f"{trained}, and passed every check but {' and '.join(failed)}."
    return f"{trained}, and passed all {len(result['checks'])} checks."


def _check_choice(what: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise BadInput(f"There is no {what} {value!r}.", f"Choose from: {', '.join(choices)}.")


def _fix(name: str, result: dict[str, Any]) -> str:
    for defect in releases.installed_defects(result):
        if name == defect.check:
            return f"{defect.reason} `tfrecipes doctor --env` with --fix replaces it."
    if name == "device":
        return "`tfrecipes doctor` shows which GPU this machine has and which recipe can use it."
    if name in _NUMERIC and result["device"] == "gpu":
        fix = "Compare with `tfrecipes smoke --device cpu`. If that passes, do not trust this GPU"
        if result["accelerator"] == "metal":
            return f"{fix}: run install-metal with another --tf, or with --no-gpu."
        return f"{fix}."
    if name in ("loss", "accuracy") and "MNIST" not in result["data"]:
        return "Run it again without --data, to tell a broken TensorFlow from hard data."
    return "`tfrecipes doctor --env` checks the packages; `tfrecipes setup` installs a working set."


def stray_plugin(python: Path) -> Problem | None:
    """Report a plugin in the user's site folder, where Apple's `pip3 install` puts it.

    Some releases load it even inside a virtualenv, and whatever `PYTHONNOUSERSITE` says.
    """
    lines = (process.ask([python, "-c", _USER_SITE]) or "").splitlines()
    if not lines:
        return None
    site = Path(lines[-1])
    folder = site / "tensorflow-plugins"
    names = sorted(path.name for path in folder.glob("*") if path.suffix in (".dylib", ".so"))
    if not names:
        return None
    paths = [folder, *sorted(site.glob("tensorflow[_-]metal*"))]
    return Problem(
        f"Your user folder {folder} holds {', '.join(names)}. TensorFlow can load that into any "
        'environment of this Python, and then aborts with "platform is already registered".',
        f"Remove it: {shlex.join(['rm', '-r', *map(str, paths)])}",
        kind="stray-plugin",
        severity="warning",
    )

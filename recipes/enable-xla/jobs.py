"""What each step of this recipe does in the environment."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from tfrecipes.engine.execution import Execution
from tfrecipes.envs import variables
from tfrecipes.envs.payload import Reply, run_payload
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.variables import IGNORE, XLA_FLAGS, flag_name, merge_flags
from tfrecipes.knowledge.cuda import main_card
from tfrecipes.knowledge.releases import DISTRIBUTIONS
from tfrecipes.model import BadInput, StepFailed, Unsupported, version_tuple
from tfrecipes.tools.bench import compare, stats
from tfrecipes.tools.bench.results import Row, SpeedReport, figure
from tfrecipes.tools.bench.runner import Runner
from tfrecipes.tools.bench.settings import AUTO_JIT, Settings, choose_workload

OWNER = "enable-xla"
DEVICES_FLAG = "--tf_xla_enable_xla_devices"
_MESSAGE = "Not creating XLA devices, tf_xla_enable_xla_devices not set"
_PROBE = Path(__file__).with_name("probe.py")
_PROBE_SECONDS = 600


def xla_detect(run: Execution, env: str, model: str) -> dict[str, Any]:
    """See what TensorFlow does with no flags, and refuse an environment that has no XLA."""
    prefix = _prefix(run, env)
    choose_workload(model)
    fork = prefix.site_packages / "tensorflow/python/compiler/mlcompute"
    if "tensorflow-metal" in prefix.packages() or fork.is_dir():
        accelerator = "ML Compute" if fork.is_dir() else "Metal plugin"
        raise Unsupported(
            f"{prefix.name} uses Apple's {accelerator}, "
            'which has no XLA. On Metal, it fails with "could not find registered platform".',
            "`tfrecipes tune` finds the settings that do help there.",
        )
    reply = _probe(run, prefix, {IGNORE: "1", XLA_FLAGS: None})
    found = reply.require("TensorFlow does not run, even with no flags", log=run.ctx.log)
    run.receipt.tensorflow = found["tensorflow"]
    logged = _MESSAGE in reply.done.tail
    if logged:
        message = f'logs "{_MESSAGE}", which is harmless'
    else:
        message = "logs nothing about XLA devices"
    run.ctx.reporter.note(f"With no flags, TensorFlow {found['tensorflow']} {message}.")
    if found["device"] == "cpu" and (card := main_card(run.machine)):
        _note(
            run,
            f"XLA runs on the CPU here, and not on the {card.name}. `tfrecipes install-cuda` makes "
            "an environment with CUDA and ptxas, and `doctor --fix` adds them to this one.",
        )
    return {**found, "message": logged}


def xla_persist(run: Execution, env: str, flags: str) -> dict[str, Any]:
    """Test the flags, since an unknown flag aborts TensorFlow, and then persist them."""
    prefix = _prefix(run, env)
    variables.require_writable(prefix)
    wanted = _wanted(run, prefix, flags)
    if not wanted:
        raise BadInput(
            f"TensorFlow {run.receipt.tensorflow} creates its XLA devices without a flag.",
            "Add --auto-jit to make it compile.",
        )
    reply = _probe(run, prefix, {IGNORE: "1", XLA_FLAGS: merge_flags(wanted, _shell_flags())})
    if reply.data is None or not reply.data["correct"]:
        if reply.data:
            reason = "It computes wrong values."
        else:
            unknown = [line for line in reply.done.tail.splitlines() if "Unknown flag" in line]
            reason = "".join(unknown) or reply.failure
        raise StepFailed(
            f"TensorFlow fails with {XLA_FLAGS}={wanted}, so nothing was changed.\n{reason}",
            f"Check --flags, and any {XLA_FLAGS} in your shell.",
            log=run.ctx.log,
        )
    # With other flags too, such as a larger cluster size, it can be correct that nothing is
    # compiled.
    only_auto_jit = set(reply.data["flags"].split()) - {DEVICES_FLAG} == set(AUTO_JIT.split())
    if only_auto_jit and not reply.data["compiled"]:
        raise Unsupported(
            f"XLA compiled nothing with {XLA_FLAGS}={wanted}, so nothing was changed.",
            "This build of TensorFlow may lack XLA. `tfrecipes tune` tries its other settings.",
        )
    variables.persist(prefix, OWNER, {XLA_FLAGS: wanted})
    _note(run, f"{XLA_FLAGS}={wanted} is now set in {prefix.name}; --undo removes it.")
    return {"flags": wanted, "file": str(prefix.site_packages / variables.FILE)}


def xla_verify(run: Execution, env: str) -> dict[str, Any]:
    """Start Python with no activation, and see which flags arrive and what gets compiled."""
    prefix = _prefix(run, env)
    wanted = _persisted_flags(prefix)
    reply = _probe(run, prefix, {IGNORE: None, XLA_FLAGS: None})
    found = reply.require("TensorFlow does not run with the persisted flags", log=run.ctx.log)
    if not wanted or not set(wanted.split()) <= set(found["flags"].split()):
        raise StepFailed(
            f"A fresh Python has {XLA_FLAGS}={found['flags']!r}, not {wanted!r}.",
            "Look for a sitecustomize.py or another .pth file that sets it.",
        )
    devices = f"XLA devices: {', '.join(found['xla_devices']) or 'none'}."
    if found["compiled"]:
        _note(run, f"XLA compiled {found['compiled']} module(s) of a test function. {devices}")
    elif set(AUTO_JIT.split()) <= set(wanted.split()):
        _note(run, f"XLA compiled nothing of a small test function with these flags. {devices}")
    else:
        _note(
            run, f"XLA compiled nothing: these flags do not ask it to; --auto-jit does. {devices}"
        )
    in_shell = {flag_name(flag): flag for flag in _shell_flags().split()}
    for flag in wanted.split():
        shell_flag = in_shell.get(flag_name(flag))
        if shell_flag and shell_flag != flag:
            _note(run, f"Your shell's {shell_flag} overrides {flag}.")
    return {**found, "message": _MESSAGE in reply.done.tail}


def xla_bench(run: Execution, env: str, flags: str, model: str, repeats: str) -> dict[str, Any]:
    """Time each device with the flags and without. Other variables are the same in both."""
    prefix = _prefix(run, env)
    runner = Runner(prefix, choose_workload(model), run.ctx)
    kept = variables.combine(*variables.persisted(prefix).values())
    base = {name: os.environ.get(name) or value for name, value in kept.items()}

    def settings(device: str, value: str) -> Settings:
        return Settings(tuple({**base, IGNORE: "1", XLA_FLAGS: value}.items()), device=device)

    first = compare.survey(runner, settings("", ""))
    report = SpeedReport("enable-xla", runner.workload)
    wanted = _wanted(run, prefix, flags)
    pairs = []
    for device in first.devices:
        survey = first if device == first.device else compare.survey(runner, settings(device, ""))
        off = Row("flags off", prefix.name, survey, settings(device, ""))
        on = Row("flags on", prefix.name, survey, settings(device, wanted), reference=off)
        for row in (off, on):
            row.ceiling_gflops = survey.ceiling_gflops
            report.rows.append(row)
        pairs.append((off, on))
    compare.measure([(runner, row) for row in report.rows], int(repeats), run.ctx)
    for off, on in pairs:
        times = f"{figure(on.time.value)} ms/step on, {figure(off.time.value)} off"
        _note(run, f"{runner.workload.name} on the {on.device}: {times}: {on.comparison}.")
    if any(row.verdict == stats.SLOWER for row in report.rows):
        _note(run, "XLA slows this model down here. `tfrecipes enable-xla --undo` removes it.")
    return report.as_json()


def xla_undo(run: Execution, env: str) -> dict[str, Any]:
    prefix = _prefix(run, env)
    removed = variables.persist(prefix, OWNER, {}).get(XLA_FLAGS, "")
    _note(run, f"Removed {removed or 'nothing: enable-xla had set no flags'}.")
    packages = prefix.packages()
    found = (packages[name] for name in DISTRIBUTIONS if name in packages)
    run.receipt.tensorflow = next(found, None)
    return {"removed": removed}


def _prefix(run: Execution, env: str) -> Prefix:
    return Prefix(run.path(env), run.receipt.env or env)


def _note(run: Execution, text: str) -> None:
    run.receipt.notes.append(text)


def _shell_flags() -> str:
    value = os.environ.get(XLA_FLAGS, "").strip()
    return value if value.startswith("--") else ""


def _persisted_flags(prefix: Prefix) -> str:
    return variables.persisted(prefix).get(OWNER, {}).get(XLA_FLAGS, "")


def _wanted(run: Execution, prefix: Prefix, flags: str) -> str:
    """Return the new flags merged with those persisted earlier.

    Before 2.4, XLA's devices are always present.
    """
    wanted = merge_flags(_persisted_flags(prefix), flags).split()
    if version_tuple(run.receipt.tensorflow or "") < (2, 4):
        wanted = [flag for flag in wanted if flag != DEVICES_FLAG]
    return " ".join(wanted)


def _probe(run: Execution, prefix: Prefix, env: dict[str, str | None]) -> Reply:
    env = {**env, "TF_CPP_MIN_LOG_LEVEL": "0"}
    return run_payload(prefix.python, _PROBE, {}, env=env, ctx=run.ctx, timeout=_PROBE_SECONDS)


#: Each name is also the key of its result in the receipt.
JOBS = {
    "bench.xla_detect": xla_detect,
    "bench.xla_persist": xla_persist,
    "bench.xla_verify": xla_verify,
    "bench.xla_bench": xla_bench,
    "bench.xla_undo": xla_undo,
}

"""Running a workload once, in a fresh process of one environment."""

from __future__ import annotations

import os
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfrecipes.envs import variables
from tfrecipes.envs.payload import Reply, run_payload
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.variables import XLA_FLAGS
from tfrecipes.model import StepFailed, Unsupported
from tfrecipes.smoke import datasets
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tools.bench.forks import Forks
from tfrecipes.tools.bench.settings import DEFAULTS, INTER_OP, INTRA_OP, ONEDNN, POOL, Settings
from tfrecipes.tools.bench.workloads import Workload

#: The variables and XLA flags that `tune` searches. Its baseline has none of them.
TUNED_VARIABLES = (INTRA_OP, INTER_OP, ONEDNN, POOL)
TUNED_FLAGS = ("--tf_xla_auto_jit", "--tf_xla_cpu_global_jit")
#: Variables that the user's own code must see as it would outside the tool.
_USERS = ("PYTHONPATH", "KERAS_HOME", "KERAS_BACKEND", "TMPDIR", "PYTHONOPTIMIZE")


@dataclass(frozen=True)
class Survey:
    """What an environment offers, as seen from one of its devices."""

    tensorflow: str
    keras: str
    python: str
    device: str
    #: The default one first. Only the ML Compute fork has `any`.
    devices: tuple[str, ...] = ("cpu",)
    #: Metal or ML Compute, which have no XLA.
    apple: bool = False
    compile_parameters: tuple[str, ...] = ()
    #: Whether oneDNN is on; None if this release does not say.
    onednn: bool | None = None
    ceiling_gflops: float | None = None
    #: The floating-point operations in one step.
    flops: float | None = None
    #: The steps in one timed lap.
    steps: int = 1
    accuracy: float | None = None


@dataclass(frozen=True)
class Sample:
    """One process's result."""

    ms: float
    #: How long the whole process took, or would have taken with its own import of TensorFlow.
    seconds: float
    #: An early and a later loss, each after a fixed amount of training; or none.
    losses: tuple[float, ...] = ()


class RunFailed(StepFailed):
    """A run raised, crashed or hung."""

    def __init__(self, cause: str, reason: str, log: Path, *, timed_out: bool = False) -> None:
        super().__init__(cause, log=log)
        #: A few words for a table.
        self.reason = reason
        self.timed_out = timed_out


@dataclass(frozen=True)
class Runner:
    prefix: Prefix
    workload: Workload
    ctx: WorkContext
    #: Start from TensorFlow's defaults, not from what the shell and the environment set.
    pristine: bool = False
    #: If given, runs are forks of a process that has imported TensorFlow.
    forks: Forks | None = None

    def survey(
        self,
        settings: Settings = DEFAULTS,
        *,
        workload: bool = True,
        ceiling: bool = True,
        train: int = 0,
        timeout: float | None = None,
    ) -> Survey:
        """Find out what the environment offers, which also warms the caches.

        With `train`, also train for that many steps and measure a held-out accuracy.
        """
        script = self.workload.is_script
        request = {**self._request(settings), "ceiling": ceiling and not script, "train": train}
        if script or not workload:
            request["model"] = ""
        found = self._data(self._run("survey", request, settings, timeout)[0])
        if "no_device" in found:
            raise Unsupported(
                f"{self.prefix.name} cannot use the {settings.device}: {found['no_device']}",
                "`tfrecipes doctor` shows which recipe can use this machine's GPU.",
            )
        return Survey(
            tensorflow=found["tensorflow"],
            keras=found["keras"],
            python=found["python_version"],
            device=found["device"],
            devices=tuple(found["devices"]),
            apple=found["apple"],
            compile_parameters=tuple(found["compile"]),
            onednn=found["onednn"],
            ceiling_gflops=found.get("ceiling"),
            flops=found.get("flops"),
            steps=found.get("steps", 1),
            accuracy=found.get("accuracy"),
        )

    def sample(
        self, settings: Settings, steps: int, *, cutoff_ms: float = 0, timeout: float | None = None
    ) -> Sample:
        """Time the workload. A model stops after one timed lap if its steps exceed `cutoff_ms`."""
        request = {**self._request(settings), "steps": steps, "cutoff_ms": cutoff_ms}
        if not self.workload.is_script:
            reply, seconds = self._run("timing", request, settings, timeout)
            found = self._data(reply)
            return Sample(found["ms"], seconds, tuple(found["losses"]))
        request.update(device=settings.device, arguments=self.workload.arguments)
        reply, seconds = self._run("script", request, settings, timeout)
        if not reply.done.ok:
            self._data(reply)
        return Sample(seconds * 1000, seconds)

    def _request(self, settings: Settings) -> dict[str, Any]:
        return {
            "model": self.workload.model,
            "file": str(self.workload.file or ""),
            "data": datasets.bundled(),
            "device": settings.device or "any",
            "compile": dict(settings.compile),
            "precision": settings.precision,
        }

    def _run(
        self,
        payload: str,
        request: dict[str, Any],
        settings: Settings,
        timeout: float | None,
    ) -> tuple[Reply, float]:
        """Return the reply, and the seconds that a fresh process takes."""
        env: dict[str, str | None] = {}
        if self.workload.file:
            env.update({name: os.environ.get(name) for name in _USERS})
        own = dict(settings.env)
        if self.pristine:
            env.update(dict.fromkeys(TUNED_VARIABLES), **{variables.IGNORE: "1"})
            flags = os.environ.get(XLA_FLAGS, "").split()
            kept = [f for f in flags if f[:2] == "--" and variables.flag_name(f) not in TUNED_FLAGS]
            env[XLA_FLAGS] = variables.merge_flags(*kept, own.pop(XLA_FLAGS, "")) or None
        env.update(own)
        cwd = Path.cwd() if self.workload.file else None
        if (
            self.forks
            and timeout
            and (forked := self.forks.run(payload, request, env, cwd, timeout))
        ):
            return forked
        started, python = time.perf_counter(), self.prefix.python
        reply = run_payload(
            python, payload, request, env=env, cwd=cwd, ctx=self.ctx, timeout=timeout
        )
        return reply, time.perf_counter() - started

    def _data(self, reply: Reply) -> dict[str, Any]:
        if reply.data is not None or reply.bad_input:
            return reply.require("")
        shown = reply.failure
        if self.workload.file and reply.error:
            shown = _own_traceback(reply) or shown
        reason = reply.error.splitlines()[0][:80] if reply.error else reply.done.ending
        cause = f"{self.workload.name} failed in {self.prefix.name}:\n{shown}"
        raise RunFailed(cause, reason, self.ctx.log, timed_out=reply.done.timed_out)


def _own_traceback(reply: Reply) -> str:
    """Return the end of the user's output, without the frames that ran their code."""
    ours = r'  File "[^\n]*(?:tfrecipes_payloads|runpy|<frozen )[^\n]*\n(?:    [^\n]*\n)*'
    lines = re.sub(ours, "", reply.done.tail).strip().splitlines()
    return "\n".join(line[:300] for line in lines[-16:])

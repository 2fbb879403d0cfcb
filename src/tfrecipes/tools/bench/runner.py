"""Running a workload once in one environment: in a fresh process, or in a fork."""

from __future__ import annotations

import json
import os
import re
import signal
import socket
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfrecipes.envs import variables
from tfrecipes.envs.payload import Reply, reply_in, run_payload, scratch_folder
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.variables import XLA_FLAGS
from tfrecipes.model import RecipesError, StepFailed, Unsupported
from tfrecipes.smoke import datasets
from tfrecipes.system.credentials import redact_output
from tfrecipes.system.process import Completed
from tfrecipes.system.text import log_tail
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tools.bench.settings import (
    DEFAULTS,
    INTER_OP,
    INTRA_OP,
    ONEDNN,
    POOL,
    Settings,
    Workload,
)

#: The variables and XLA flags that `tune` searches. Its baseline has none of them.
TUNED_VARIABLES = (INTRA_OP, INTER_OP, ONEDNN, POOL)
TUNED_FLAGS = ("--tf_xla_auto_jit", "--tf_xla_cpu_global_jit")
#: Variables that the user's own code must see as it would outside the tool.
_USER_VARIABLES = ("PYTHONPATH", "KERAS_HOME", "KERAS_BACKEND", "TMPDIR", "PYTHONOPTIMIZE")

Variables = Mapping[str, "str | None"]
#: TensorFlow reads these at its first operation. Any other may be read at its import.
_READ_LATER = (INTRA_OP, INTER_OP)
#: Each fork server holds about half a gigabyte.
_MAX_SERVERS = 3
_CONNECT_SECONDS = 30
_TAIL_CHARACTERS = 1 << 15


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
    #: The steps in one timed epoch.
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
    """Runs one workload in one environment."""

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
        reply, _ = self._run("survey", request, settings, timeout)
        found = self._data(reply)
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
        """Time the workload. A model whose steps exceed `cutoff_ms` gets only one timed epoch."""
        request = {**self._request(settings), "steps": steps, "cutoff_ms": cutoff_ms}
        if not self.workload.is_script:
            reply, seconds = self._run("timing", request, settings, timeout)
            found = self._data(reply)
            return Sample(found["ms"], seconds, tuple(found["losses"]))
        request.update(device=settings.device, arguments=self.workload.arguments)
        reply, seconds = self._run("script", request, settings, timeout)
        if not reply.done.ok:
            self._data(reply)  # Raises, unless the script had already finished.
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
        env = self._variables(settings)
        cwd = Path.cwd() if self.workload.file else None
        if self.forks and timeout:
            forked = self.forks.run(payload, request, env, cwd, timeout)
            if forked:
                return forked
        started = time.perf_counter()
        reply = run_payload(
            self.prefix.python, payload, request, env=env, cwd=cwd, ctx=self.ctx, timeout=timeout
        )
        return reply, time.perf_counter() - started

    def _variables(self, settings: Settings) -> dict[str, str | None]:
        """Return the variables for one run. None unsets a variable."""
        env: dict[str, str | None] = {}
        if self.workload.file:
            for name in _USER_VARIABLES:
                env[name] = os.environ.get(name)
        wanted = dict(settings.env)
        if self.pristine:
            for name in TUNED_VARIABLES:
                env[name] = None
            env[variables.IGNORE] = "1"
            flags = variables.merge_flags(*_untuned_shell_flags(), wanted.pop(XLA_FLAGS, ""))
            env[XLA_FLAGS] = flags or None
        env.update(wanted)
        return env

    def _data(self, reply: Reply) -> dict[str, Any]:
        """Return the payload's answer, or raise the reason that it has none."""
        if reply.data is not None or reply.bad_input:
            return reply.require("")
        shown = reply.failure
        if self.workload.file and reply.error:
            shown = _own_traceback(reply) or shown
        reason = reply.error.splitlines()[0][:80] if reply.error else reply.done.ending
        cause = f"{self.workload.name} failed in {self.prefix.name}:\n{shown}"
        raise RunFailed(cause, reason, self.ctx.log, timed_out=reply.done.timed_out)


def _untuned_shell_flags() -> list[str]:
    """Return the shell's XLA flags, without those that `tune` searches."""
    kept = []
    for flag in os.environ.get(XLA_FLAGS, "").split():
        if flag.startswith("--") and variables.flag_name(flag) not in TUNED_FLAGS:
            kept.append(flag)
    return kept


def _own_traceback(reply: Reply) -> str:
    """Return the end of the user's output, without the frames that ran their code."""
    ours = r'  File "[^\n]*(?:tfrecipes_payloads|runpy|<frozen )[^\n]*\n(?:    [^\n]*\n)*'
    lines = re.sub(ours, "", reply.done.tail).strip().splitlines()
    return "\n".join(line[:300] for line in lines[-16:])


class _ForkServer:
    """A process that has imported TensorFlow, and forks for each run to save that import.

    It is the payload `forker`, which sends one number a line: its process ID, then 0 once the
    import is done, then the exit status of each child.
    """

    def __init__(self, python: Path, env: Variables, log: Path) -> None:
        self._pid = 0
        self._resources = ExitStack()
        self.import_seconds = 0.0
        self._started = time.monotonic()
        address = str(self._resources.enter_context(scratch_folder()) / "socket")
        self._listener = self._resources.enter_context(
            socket.create_server(address, family=socket.AF_UNIX)
        )

        def serve() -> None:
            with suppress(OSError, RecipesError):  # A fresh process meets it again, and reports it.
                ctx = WorkContext(log=log)
                run_payload(python, "forker", {"socket": address}, env=env, ctx=ctx)

        self._thread = threading.Thread(target=serve, daemon=True)
        self._thread.start()

    def ask(self, order: Mapping[str, Any], deadline: float) -> int:
        """Return the child's status. Raise `OSError` if this process fails, or at the deadline."""
        if not self._pid:
            self._socket = self._resources.enter_context(self._accept())
            self._lines = self._resources.enter_context(self._socket.makefile("rb"))
            self._pid = self._read_number(time.monotonic() + _CONNECT_SECONDS)
            self._read_number(deadline)  # Waits for the import.
            self.import_seconds = time.monotonic() - self._started
        self._socket.sendall(json.dumps(order).encode() + b"\n")
        return self._read_number(deadline)

    def _accept(self) -> socket.socket:
        self._listener.settimeout(0.1)
        while self._thread.is_alive() and time.monotonic() < self._started + _CONNECT_SECONDS:
            with suppress(socket.timeout):
                return self._listener.accept()[0]
        raise ConnectionError("The process that imports TensorFlow did not start.")

    def _read_number(self, deadline: float) -> int:
        self._socket.settimeout(max(0.001, deadline - time.monotonic()))
        line = self._lines.readline()
        if not line:
            raise ConnectionError("The process that imports TensorFlow has ended.")
        return int(line)

    def close(self) -> None:
        if self._pid and self._thread.is_alive():
            with suppress(ProcessLookupError):
                os.killpg(self._pid, signal.SIGKILL)
        self._resources.close()
        self._thread.join(5)


class Forks:
    """The fork servers for one environment: one for each set of variables that an import reads."""

    def __init__(self, python: Path, log: Path) -> None:
        self._python = python
        self._log = log
        #: The least recently used comes first.
        self._servers: dict[str, _ForkServer] = {}

    def run(
        self,
        payload: str,
        request: Mapping[str, Any],
        env: Variables,
        cwd: Path | None,
        timeout: float,
    ) -> tuple[Reply, float] | None:
        """Return the reply, and the seconds that a fresh process would have taken for it.

        The result is None if the import fails. A fresh process then shows why.
        """
        started = time.monotonic()
        key, server = self._server_for(env)
        # This is 0 on a server's first run, whose own time includes the import.
        saved = server.import_seconds
        timed_out = False
        with scratch_folder() as folder:
            (folder / "request.json").write_text(json.dumps(request))
            (folder / "output").touch()
            later = {name: env[name] for name in _READ_LATER if env.get(name)}
            order = {"payload": payload, "folder": str(folder), "cwd": str(cwd or ""), "env": later}
            try:
                status = server.ask(order, started + timeout)
            except OSError as error:
                self._servers.pop(key).close()
                if not isinstance(error, socket.timeout):
                    return None
                status = -signal.SIGKILL
                timed_out = True
            output = redact_output(log_tail(folder / "output"))
            with self._log.open("a", encoding="utf-8") as log:
                log.write(output)
            reply = reply_in(folder, Completed(status, "", output[-_TAIL_CHARACTERS:], timed_out))
        return reply, time.monotonic() - started + saved

    def _server_for(self, env: Variables) -> tuple[str, _ForkServer]:
        """Return the server that imports TensorFlow under these variables, after its key."""
        at_import = dict(env)
        for name in _READ_LATER:
            at_import[name] = None
        key = json.dumps(at_import, sort_keys=True)
        server = self._servers.pop(key, None) or _ForkServer(self._python, at_import, self._log)
        self._servers[key] = server
        if len(self._servers) > _MAX_SERVERS:
            oldest = next(iter(self._servers))
            self._servers.pop(oldest).close()
        return key, server

    def close(self) -> None:
        while self._servers:
            _, server = self._servers.popitem()
            server.close()

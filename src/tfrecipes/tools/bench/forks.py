"""Running payloads in forks of a process that has imported TensorFlow, which saves that import."""

from __future__ import annotations

import json
import os
import signal
import socket
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from tfrecipes.envs.payload import Reply, reply_in, run_payload, scratch_folder
from tfrecipes.model import RecipesError
from tfrecipes.system.credentials import redact_output
from tfrecipes.system.process import Completed
from tfrecipes.system.text import log_tail
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tools.bench.settings import INTER_OP, INTRA_OP

Variables = Mapping[str, "str | None"]
#: TensorFlow reads these at its first operation. Any other may be read at its import.
_READ_LATER = (INTRA_OP, INTER_OP)
#: Each one holds about half a gigabyte.
_MOST_PARENTS = 3
_CONNECT_SECONDS = 30


class _Parent:
    """One process of the payload `forker`."""

    def __init__(self, python: Path, env: Variables, log: Path) -> None:
        self._pid, self._held = 0, ExitStack()
        self.import_seconds = 0.0
        self._started = time.monotonic()
        address = str(self._held.enter_context(scratch_folder()) / "socket")
        self._listener = self._held.enter_context(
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
            self._socket = self._held.enter_context(self._accept())
            self._lines = self._held.enter_context(self._socket.makefile("rb"))
            self._pid = self._number(time.monotonic() + _CONNECT_SECONDS)
            self._number(deadline)
            self.import_seconds = time.monotonic() - self._started
        self._socket.sendall(json.dumps(order).encode() + b"\n")
        return self._number(deadline)

    def _accept(self) -> socket.socket:
        self._listener.settimeout(0.1)
        while self._thread.is_alive() and time.monotonic() < self._started + _CONNECT_SECONDS:
            with suppress(socket.timeout):
                return self._listener.accept()[0]
        raise ConnectionError("The process that imports TensorFlow did not start.")

    def _number(self, deadline: float) -> int:
        self._socket.settimeout(max(0.001, deadline - time.monotonic()))
        if not (line := self._lines.readline()):
            raise ConnectionError("The process that imports TensorFlow has ended.")
        return int(line)

    def close(self) -> None:
        if self._pid and self._thread.is_alive():
            with suppress(ProcessLookupError):
                os.killpg(self._pid, signal.SIGKILL)
        self._held.close()
        self._thread.join(5)


class Forks:
    """The parents for one environment: one for each set of variables that an import reads."""

    def __init__(self, python: Path, log: Path) -> None:
        self._python, self._log = python, log
        self._parents: dict[str, _Parent] = {}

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
        early = {**env, **dict.fromkeys(_READ_LATER)}
        key, started = json.dumps(early, sort_keys=True), time.monotonic()
        parent = self._parents.pop(key, None) or _Parent(self._python, early, self._log)
        self._parents[key] = parent
        if len(self._parents) > _MOST_PARENTS:
            self._parents.pop(next(iter(self._parents))).close()
        saved, timed_out = parent.import_seconds, False
        with scratch_folder() as folder:
            (folder / "request.json").write_text(json.dumps(request))
            (folder / "output").touch()
            later = {name: env[name] for name in _READ_LATER if env.get(name)}
            order = {"payload": payload, "folder": str(folder), "cwd": str(cwd or ""), "env": later}
            try:
                status = parent.ask(order, started + timeout)
            except OSError as error:
                self._parents.pop(key).close()
                if not isinstance(error, socket.timeout):
                    return None
                status, timed_out = -signal.SIGKILL, True
            output = redact_output(log_tail(folder / "output"))
            with self._log.open("a", encoding="utf-8") as log:
                log.write(output)
            reply = reply_in(folder, Completed(status, "", output[-(1 << 15) :], timed_out))
        return reply, time.monotonic() - started + saved

    def close(self) -> None:
        while self._parents:
            self._parents.popitem()[1].close()

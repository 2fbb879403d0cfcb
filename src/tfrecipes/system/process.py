"""Child processes: streamed to a log, and never left behind."""

from __future__ import annotations

import codecs
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

from tfrecipes.model import StepFailed
from tfrecipes.system import native, surroundings
from tfrecipes.system.credentials import for_child, redact, redact_output

#: The most bytes that are read from a pipe at once.
_BLOCK = 1 << 16
#: How much of the end of a command's output is kept, to explain a failure.
_TAIL = 1 << 15
_FOREGROUND_TAIL = 1 << 18
#: The most standard output that `capture` returns.
_MAX_CAPTURE = 1 << 24
_POLL_SECONDS = 0.2
#: Variables that would make a child Python load packages from outside its environment.
_FOREIGN = ("PYTHONHOME", "PYTHONPATH", "VIRTUAL_ENV", "__PYVENV_LAUNCHER__")
#: Without this, a Python built with an older SDK takes macOS 11 and later for 10.16.
_ON_MACOS = {"SYSTEM_VERSION_COMPAT": "0"} if sys.platform == "darwin" else {}


class Interrupted(KeyboardInterrupt):
    """The tool got SIGTERM or SIGHUP. It unwinds as Ctrl-C does."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Let SIGTERM and SIGHUP run the same clean-up as Ctrl-C, unless `nohup` ignores them."""

    def interrupt(number: int, frame: FrameType | None) -> None:
        raise Interrupted(number)

    with ExitStack() as stack:
        for number in native.ENDING_SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:
                previous = signal.signal(number, interrupt)
                stack.callback(signal.signal, number, previous)
        yield


@dataclass(frozen=True)
class Completed:
    """How a command ended."""

    #: Negative for a signal or a crash.
    status: int
    #: Standard output, if it was asked for.
    stdout: str
    #: The last part of the command's other output.
    tail: str
    timed_out: bool = False

    @property
    def ok(self) -> bool:
        return self.status == 0 and not self.timed_out

    @property
    def ending(self) -> str:
        """Describe how the command ended, in words that follow the program's name."""
        if self.timed_out:
            return "did not finish in time"
        if self.status < 0:
            return f"was killed: {native.cause_of_death(self.status)}"
        return f"exited with status {self.status}"

    def last_lines(self, count: int = 12) -> str:
        lines = [line[:300] for line in self.tail.splitlines() if line.strip()]
        return "\n".join(lines[-count:])


def run(
    argv: Sequence[str | Path],
    *,
    env: Mapping[str, str | None] | None = None,
    cwd: Path | None = None,
    log: Path | None = None,
    on_line: Callable[[str], None] | None = None,
    capture: bool = False,
    timeout: float | None = None,
    check: bool = True,
) -> Completed:
    """Run a command to its end, with no input, in a process group that ends with it.

    `env` changes the user's variables; None removes one. Output is appended to `log` without its
    credentials. `on_line` gets the newest line of each burst of output, for a progress display.
    `capture` keeps standard output apart and returns it. With `check`, failure is a `StepFailed`.
    """
    words = [str(word) for word in argv]
    changes: dict[str, str | None] = dict.fromkeys(_FOREIGN, None)
    changes.update(_ON_MACOS)
    changes.update(env or {})
    variables = for_child(surroundings.with_changes(changes))
    with ExitStack() as stack:
        sink = stack.enter_context((log or Path(os.devnull)).open("ab", buffering=0))
        output = _Output(sink.write, on_line)
        sink.write(f"$ {shlex.join(map(redact, words))}\n".encode(errors="replace"))
        try:
            stderr = subprocess.PIPE if capture else subprocess.STDOUT
            child = stack.enter_context(native.supervised(words, variables, cwd, stderr))
        except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
            # A shell gives this status for a command that it cannot find.
            done = Completed(127, "", f"{error.filename or words[0]}: {error.strerror}")
        else:
            done = _follow(child, output, timeout)
        if not done.ok:
            sink.write(f"{words[0]} {done.ending}\n".encode(errors="replace"))
    if check and not done.ok:
        summary = f"{Path(words[0]).name} {done.ending}."
        raise StepFailed(f"{summary}\n{done.last_lines()}".rstrip(), log=log)
    return done


def ask(argv: Sequence[str | Path], *, env: Mapping[str, str] | None = None) -> str | None:
    """Return the output of a quick query that starts no children; None if it fails or hangs."""
    variables = {**os.environ, **(env or {})}
    if not shutil.which(argv[0], path=variables.get("PATH")):  # This is quicker than a failed fork.
        return None
    try:
        done = subprocess.run(
            [str(word) for word in argv],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=variables,
            timeout=10,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return as_text(done.stdout or done.stderr) if done.returncode == 0 else None


def as_text(output: bytes) -> str:
    return output.decode(errors="replace").replace(os.linesep, "\n")


class _Output:
    """Passes output on in whole lines, so that no credential is split, and keeps its end."""

    def __init__(
        self, write: Callable[[bytes], object], on_line: Callable[[str], None] | None
    ) -> None:
        self._write = write
        self._on_line = on_line
        self._pending = b""
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self.tail = ""

    def add(self, block: bytes) -> None:
        data = self._pending + block
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if len(data) - end > _BLOCK:
            # The line is too long to hold back. Cut it at a late space, to keep each URL whole.
            space = data.rfind(b" ", len(data) - 4096)
            end = space + 1 if space >= 0 else len(data)
        self._pending = data[end:]
        self._emit(data[:end])

    def close(self) -> None:
        self._emit(self._pending + b"\n" if self._pending else b"")

    def _emit(self, data: bytes) -> None:
        text = redact_output(self._decode(data).replace(os.linesep, "\n"))
        self._write(text.encode())
        self.tail = (self.tail + text)[-_TAIL:]
        if self._on_line and text.strip():
            self._on_line(text.rstrip()[-1000:].splitlines()[-1])


def _follow(child: subprocess.Popen[bytes], output: _Output, timeout: float | None) -> Completed:
    """Read a child's output until it exits or its time is up."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    captured = bytearray()
    timed_out = False
    pipes = [pipe for pipe in (child.stdout, child.stderr) if pipe]
    while not timed_out:
        exited = child.poll() is not None
        if pipes:
            ready = native.readable(pipes, 0 if exited else _POLL_SECONDS)
        else:
            ready = []
            with suppress(subprocess.TimeoutExpired):
                child.wait(_POLL_SECONDS)
        if exited and not ready:  # A daemon that the child started may hold the pipe open.
            break
        for pipe in ready:
            block = os.read(pipe.fileno(), _BLOCK)
            if not block:
                pipes.remove(pipe)
            elif pipe is child.stdout and child.stderr:  # There are two pipes only with `capture`.
                captured += block[: _MAX_CAPTURE - len(captured)]
            else:
                output.add(block)
        timed_out = time.monotonic() > deadline
    output.close()
    status = -signal.SIGTERM if child.returncode is None else native.status_of(child.returncode)
    return Completed(status, as_text(bytes(captured)), output.tail, timed_out)


def run_in_foreground(argv: Sequence[str], env: Mapping[str, str]) -> Completed:
    """Run a command with our input, output and signals. Its standard error passes through us."""
    tail = b""
    with subprocess.Popen(argv, env=env, stderr=subprocess.PIPE, close_fds=False) as child:
        assert child.stderr
        with native.forwarding_signals(child):
            while True:
                exited = child.poll() is not None
                if not native.readable([child.stderr], 0 if exited else _POLL_SECONDS):
                    if exited:  # A daemon that it started may hold the pipe open.
                        break
                    continue
                block = os.read(child.stderr.fileno(), _BLOCK)
                if not block:
                    break
                tail = (tail + block)[-_FOREGROUND_TAIL:]
                with suppress(OSError):  # The command must not stop because our reader has.
                    sys.stderr.buffer.write(block)
                    sys.stderr.buffer.flush()
            child.wait()
    return Completed(native.status_of(child.returncode), "", as_text(tail))

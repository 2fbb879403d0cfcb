"""The real program, in a process of its own."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).resolve().parents[1]
PROGRAM = (sys.executable, "-m", "tfrecipes")


@dataclass
class Outcome:
    returncode: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


def variables(changes=None):
    """Ours with `changes`, where None removes one. Bytecode makes each start much quicker."""
    merged = {**os.environ, "PYTHONDONTWRITEBYTECODE": None, **(changes or {})}
    return {name: str(value) for name, value in merged.items() if value is not None}


def _read_at_start(env):
    """The variables that take effect only when an interpreter starts."""
    return {name: env[name] for name in env if name.startswith(("PYTHON", "LANG", "LC_", "LD_"))}


_USUAL = variables()


def run_cli(*args, env=None, stdin=None, cwd=None, program=None, timeout=1200):
    """Run the program to its end. Name a `program` if the way that it starts is the subject."""
    args = [str(word) for word in args]
    env = variables(env)
    typed = stdin.encode() if isinstance(stdin, str) else stdin or b""
    # Windows cannot fork, and macOS's own libraries may crash after one.
    can_fork = sys.platform == "linux" and _read_at_start(env) == _read_at_start(_USUAL)
    if program is None and can_fork:
        done = _run_in_a_fork(args, env, typed, cwd or Path.cwd(), timeout)
    else:
        argv = [*map(str, program or PROGRAM), *args]
        done = subprocess.run(
            argv, input=typed, env=env, cwd=cwd, capture_output=True, timeout=timeout
        )
    texts = (stream.decode(errors="replace") for stream in (done.stdout, done.stderr))
    return Outcome(done.returncode, *texts)


@cache
def _fork_server():
    from multiprocessing import forkserver

    forkserver.set_forkserver_preload(["support.forked"])
    # The server does not get our sys.path, and must not get the variables of the first test.
    with mock.patch.dict(os.environ, {**_USUAL, "PYTHONPATH": str(ROOT)}, clear=True):
        forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")


def _run_in_a_fork(args, env, typed, cwd, timeout):
    from support.forked import run_program

    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        stdin, stdout, stderr = streams
        stdin.write_bytes(typed)
        child = _fork_server().Process(target=run_program, args=(args, env, cwd, streams))
        child.start()
        try:
            child.join(timeout)
            if child.is_alive():
                raise subprocess.TimeoutExpired(args, timeout)
        finally:
            child.kill()
        output, errors = stdout.read_bytes(), stderr.read_bytes()
    return subprocess.CompletedProcess(args, child.exitcode, output, errors)


def start_cli(*args, env=None):
    """The program, running. Its output, both streams together, is text on `stdout`."""
    return subprocess.Popen(
        [*PROGRAM, *map(str, args)],
        env=variables(env),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )

"""The fault campaign's subject: a home with a proven environment, and the commands to hurt."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path

from support.bazel import miniature_build, old_bazel, processes_in
from tfrecipes.envs import environments, installer, variables
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.system.storage import delete
from tfrecipes.system.work_context import QUIET

COMMANDS = ("setup", "tune", "fix", "build")
#: `setup` goes back and forth between these, so that each run has an environment to replace.
RELEASES = ("2.4.1", "2.1.0")
PYTHON = "3.7"
ENV = "main"
_COMPUTES = "import tensorflow as tf; assert int(tf.reduce_sum(tf.range(5) ** 2)) == 30"
_MINIATURE_COMPUTES = "import tensorflow as tf; assert tf.sum_of_squares(10) == 385"
#: One setting wins by far, so that every `tune` has something to apply.
_WINNER = "TF_NUM_INTRAOP_THREADS"
_MODEL = f"""
import os, time
import numpy as np, tensorflow as tf

class Slow(tf.keras.Sequential):
    def train_step(self, data):
        tf.numpy_function(lambda: time.sleep(0.01 if {_WINNER!r} in os.environ else 0.1), [], [])
        return super().train_step(data)

def make():
    model = Slow([tf.keras.layers.Dense(1, input_shape=(1,))])
    model.compile("sgd", "mse")
    return model, np.ones((32, 1)), np.ones(32)
"""
_HANG_SECONDS = 1800


class Violation(Exception):
    """A promise was broken."""


class Lab:
    """One home of its own, caches included."""

    def __init__(self, folder: Path, tools: Path) -> None:
        self.folder, self.home, self._tools = folder, folder / "home", tools
        self._releases = cycle(RELEASES)
        self._users = Prefix(folder / "users")
        os.environ["TFRECIPES_HOME"] = str(self.home)
        os.environ.pop("UV_CACHE_DIR", None)
        self.succeed(self.prepare("setup"))

    @property
    def environment(self) -> Prefix:
        return Prefix(self.home / "envs" / ENV)

    def prepare(self, command: str) -> list[str]:
        """Give a command work to do, and return its arguments."""
        if command == "setup":
            return ["setup", "--env", ENV, "--python", PYTHON, "--tf", next(self._releases)]
        if command == "tune":
            variables.persist(environments.find(ENV), "tune", {})
            file = self.folder / "net.py"
            file.write_text(_MODEL)
            return ["tune", "--env", ENV, "--model", f"{file}:make", "--apply", "--force"]
        if command == "fix":
            self._break_users_environment()
            return ["doctor", "--env", str(self._users.path), "--fix"]
        for output in self.home.glob("work/*/bazel/out/*"):
            if output.name in ("execroot", "action_cache"):
                delete(output)
        return [*miniature_build(old_bazel(self._tools)), "--no-disk-cache"]

    def _break_users_environment(self) -> None:
        """A virtualenv that the tool did not make, with a protobuf too new for its TensorFlow."""
        python = ["--python", str(self._users.path / "bin" / "python")]
        if not self._users.exists:
            installer.create_virtualenv(self.environment.python.resolve(), self._users.path, QUIET)
            lock = self.environment.path / "tfrecipes-lock.txt"
            installer.uv(["pip", "install", *python, "--no-deps", "-r", lock])
        installer.uv(["pip", "install", *python, "--no-deps", "protobuf==4.21.12"])
        if self._computes(self._users.python, _COMPUTES):
            raise RuntimeError("the environment that doctor is to repair is not broken")

    def start(
        self,
        words: Sequence[str],
        env: Mapping[str, str | None] | None = None,
        cwd: Path | None = None,
    ) -> subprocess.Popen[str]:
        changed = {**os.environ, **(env or {})}
        return subprocess.Popen(
            [sys.executable, "-m", "tfrecipes", *words],
            env={name: value for name, value in changed.items() if value is not None},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def finish(self, child: subprocess.Popen[str], allowed: Sequence[int]) -> str:
        """Wait for a command, which must end as allowed and explain itself properly."""
        try:
            output = child.communicate(timeout=_HANG_SECONDS)[0]
        except subprocess.TimeoutExpired:
            child.kill()
            raise Violation(f"{child.args!r} hung") from None
        if child.returncode not in allowed or "tfrecipes itself went wrong" in output:
            raise Violation(f"{child.args!r} ended with {child.returncode}:\n{output}")
        return output

    def succeed(self, words: Sequence[str], env: Mapping[str, str | None] | None = None) -> float:
        """Run a command, check what it promised, and return the seconds that it took."""
        start = time.monotonic()
        output = self.finish(self.start(words, env), [0])
        seconds = time.monotonic() - start
        if words[0] == "doctor" and not self._computes(self._users.python, _COMPUTES):
            raise Violation(f"doctor succeeded, and the environment does not work:\n{output}")
        if words[0] == "setup" and words[-1] not in self.environment.packages().values():
            raise Violation(f"setup succeeded, and {words[-1]} is not in use:\n{output}")
        applied = f"import os; os.environ[{_WINNER!r}]"
        if words[0] == "tune" and not self._computes(self.environment.python, applied):
            raise Violation(f"tune succeeded, and its winner does not hold:\n{output}")
        if words[0].startswith("build"):
            built = output.partition("Its interpreter: ")[2].splitlines()[0]
            if not self._computes(Path(built), _MINIATURE_COMPUTES):
                raise Violation(f"the build succeeded, and its wheel does not work:\n{output}")
        return seconds

    def check_environment(self) -> None:
        if not self._computes(self.environment.python, _COMPUTES):
            raise Violation("the last good environment no longer works")

    def check_no_children(self) -> None:
        deadline = time.monotonic() + 10
        while left := [line for line in processes_in(self.folder) if "checks.faults" not in line]:
            if time.monotonic() > deadline:
                raise Violation(f"processes were left: {left}")
            time.sleep(0.1)

    def recover(self, words: Sequence[str]) -> float:
        """The two promises: the last good environment works, and the same command succeeds."""
        self.check_environment()
        seconds = self.succeed(words)
        self.check_no_children()
        return seconds

    @staticmethod
    def _computes(python: Path, code: str) -> bool:
        return subprocess.run([python, "-I", "-c", code], capture_output=True).returncode == 0

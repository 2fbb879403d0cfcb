"""The projects and the running scripts that `sequences` must leave whole."""

from __future__ import annotations

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from checks.faults.lab import PYTHON, RELEASES, Lab, Violation
from tfrecipes.envs import environments

#: Both projects have this name, for their folders and their packages.
_NAME = "model"
_SETUP_PY = f"""
import setuptools
setuptools.setup(name={_NAME!r}, version="1.0", install_requires=["tensorflow=={RELEASES[0]}"])
"""
_SAYS_WHOSE = f"import {_NAME}; print({_NAME}.OWNER)"
#: Like a training run, it needs its environment again at the end.
_WAITS = """
import os, sys, time
print(sys.prefix, flush=True)
while not os.path.exists(sys.argv[1]):
    time.sleep(0.1)
import tensorflow as tf
assert int(tf.reduce_sum(tf.range(5) ** 2)) == 30
"""


@dataclass
class Project:
    """A package that imports only through its environment's link to it."""

    lab: Lab
    folder: Path
    owner: str
    #: Its environment's name when it was last checked; empty if it had none.
    name: str = ""

    @classmethod
    def write(cls, lab: Lab, owner: str) -> Project:
        folder = lab.folder / owner / _NAME
        package = folder / "src" / _NAME
        package.mkdir(parents=True)
        (folder / "setup.py").write_text(_SETUP_PY)
        (package / "__init__.py").write_text(f"OWNER = {owner!r}\n")
        (package / "train.py").write_text("import tensorflow as tf\ntf.keras.Model\n")
        return cls(lab, folder, owner)

    def words(self, kind: str) -> list[str]:
        if self.name and kind == "rebuild project":  # This command does not name the project.
            return ["setup", "--env", self.name, "--python", PYTHON, "--tf", RELEASES[0], "--fresh"]
        if self.name and kind == "remove project":
            return ["clean", "--env", self.name]
        return ["setup", str(self.folder), "--python", PYTHON, "--date", "2021-03-01"]

    def check(self) -> None:
        """While its environment's name exists, `exec` in its folder imports its own package."""
        if self.name and not os.path.lexists(environments.location(self.name)):
            self.name = ""
        self.name = self.name or environments.of_project(self.folder)
        if not self.name or environments.was_moved(environments.location(self.name)):
            return
        child = self.lab.start(["exec", "--", "python", "-I", "-c", _SAYS_WHOSE], cwd=self.folder)
        output = self.lab.finish(child, [0])
        if output.strip() != self.owner:
            raise Violation(f"`exec` in {self.folder} ran in another's environment:\n{output}")


@dataclass
class Script:
    """A script that runs through `exec` until it is told to finish."""

    lab: Lab
    child: subprocess.Popen[str]
    prefix: Path
    #: It finishes once this file exists.
    signal_file: Path

    @classmethod
    def start(cls, lab: Lab, flags: list[str], folder: Path) -> Script | None:
        """Return None if `exec` is refused for want of an environment that runs."""
        signal_file = lab.folder / f"finish-{os.urandom(4).hex()}"
        command = ["python", "-I", "-c", _WAITS, str(signal_file)]
        child = lab.start(["exec", *flags, "--", *command], cwd=folder)
        assert child.stdout
        prefix = Path(child.stdout.readline().strip())
        if not prefix.is_absolute():
            lab.finish(child, [2])
            return None
        return cls(lab, child, prefix, signal_file)

    def check(self) -> None:
        if not any(self.prefix.glob("lib/*/site-packages/tensorflow/__init__.py")):
            raise Violation(f"{self.prefix} was emptied under a running script")

    def finish(self) -> None:
        self.signal_file.touch()
        self.lab.finish(self.child, [0])

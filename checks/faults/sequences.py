"""Seeded random sequences of commands, after which all that the user planted must be found.

Meanwhile two projects of one name must keep their own environments, and scripts that `exec`
started must keep theirs.
"""

from __future__ import annotations

import json
import os
import random
import shlex
import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from checks.faults.lab import ENV, PYTHON, RELEASES, Lab, Violation
from checks.faults.projects import Project, Script
from support.engine import make_wheel
from tfrecipes.envs import environments, installer, variables
from tfrecipes.envs.prefixes import Prefix

LENGTH = 200
#: Both releases lock a later version, and work with this one.
_CHANGED = ("idna", "3.3")
#: Each kind of command, and how often it is drawn.
_WEIGHTS = {
    "again": 4,
    "other": 3,
    "fresh": 1,
    "step": 2,
    "export": 1,
    "xla": 1,
    "fix": 1,
    "clean": 5,
    "remove": 1,
    "remove replaced": 3,
    "envs": 2,
    "lose Python": 1,
    "move": 1,
    "exec": 3,
    "end exec": 1,
    "project": 1,
    "projects at once": 1,
    "rebuild project": 2,
    "remove project": 1,
}
#: Every sequence begins with these, unhurt, so that even a short one has projects and a script.
_OPENING = ("projects at once", "exec", "remove", "other", "clean")


@dataclass(frozen=True)
class Plant:
    """A package, a version, a file and a setting, all in one stored environment."""

    folder: str
    name: str

    @property
    def pins(self) -> dict[str, str]:
        return {self.name: "1.0", _CHANGED[0]: _CHANGED[1]}

    def is_active_in(self, prefix: Prefix) -> bool:
        settings = variables.combine(*variables.persisted(prefix).values())
        return self.pins.items() <= prefix.packages().items() and self.name in settings


class Sequence:
    """One home, what was planted in it, and the commands that it is put through."""

    def __init__(self, lab: Lab, rng: random.Random) -> None:
        self.lab, self.rng = lab, rng
        self.plants: list[Plant] = []
        self.release = RELEASES[0]
        self.kills = 0
        self.projects = [Project.write(lab, owner) for owner in ("ann", "bob")]
        self.scripts: list[Script] = []
        self.scripts_ended = 0
        self.export = lab.folder / "requirements.txt"
        self.export.write_text("the user's")
        os.environ["UV_CACHE_DIR"] = str(lab.folder / "uv")  # So that `clean` costs no download.

    @property
    def current(self) -> Prefix | None:
        path = environments.stored_at(environments.location(ENV))
        return Prefix(path) if path and path.is_dir() else None

    def plant(self) -> None:
        prefix = self.current
        if not (prefix and prefix.exists) or environments.was_moved(environments.location(ENV)):
            return
        plant = Plant(prefix.path.name, f"plant{len(self.plants)}")
        make_wheel(self.lab.folder / "wheels", plant.name, "1.0")
        flags = ["--no-deps", "--find-links", str(self.lab.folder / "wheels")]
        pins = [f"{name}=={version}" for name, version in plant.pins.items()]
        installer.uv(["pip", "install", "--python", prefix.python, *flags, *pins])
        (prefix.path / f"{plant.name}.py").write_text(plant.name)
        variables.persist(prefix, plant.name, {plant.name: "1"})
        self.plants.append(plant)

    def words(self, kind: str) -> list[str]:
        """The command of that kind, after any harm that it stands for."""
        current = self.current
        if kind == "other":
            self.release = RELEASES[RELEASES.index(self.release) - 1]
        if kind == "lose Python" and current:
            (current.path / "bin" / "python").unlink(missing_ok=True)
        if kind == "move":
            self.end_scripts()  # No program could survive this.
            self.lab.home = self.lab.home.rename(self.lab.home.with_name(f"{self.lab.home.name}+"))
            os.environ["TFRECIPES_HOME"] = str(self.lab.home)
            listing = json.loads(self.lab.finish(self.lab.start(["envs", "--json"]), [0]))
            if listing["repair"]:
                *others, last = (shlex.split(line)[1:] for line in listing["repair"].split(" && "))
                for words in others:
                    self.lab.finish(self.lab.start(words), [0])
                return last
        if kind in ("project", "rebuild project", "remove project"):
            return self.rng.choice(self.projects).words(kind)
        setup = ["setup", "--env", ENV, "--python", PYTHON, "--tf", self.release]
        replaced = [prefix.name for prefix in environments.replaced()] or [ENV]
        return {
            "fresh": [*setup, "--fresh"],
            "step": ["install-cpu.install", *setup[1:]],
            "export": [*setup, "--export", str(self.export)],
            "xla": ["enable-xla", "--env", ENV, "--auto-jit", "--repeats", "0"],
            "fix": ["doctor", "--env", ENV, "--fix"],
            "clean": ["clean", *self.rng.choice([[], ["--builds"]])],
            "remove": ["clean", "--env", ENV],
            "remove replaced": ["clean", "--env", self.rng.choice(replaced)],
            "envs": ["envs"],
        }.get(kind, setup)

    def run(self, kind: str, number: int | None, delay: float, plants: bool) -> str:
        if plants or not self.plants:
            self.plant()
        if kind == "exec":
            outcome = self.start_script()
        elif kind == "end exec":
            outcome = self.end_scripts()
        elif kind == "projects at once":
            outcome = self.set_up_projects()
        else:
            outcome = self.run_command(kind, number, delay)
        self.find_all()
        for script in self.scripts:
            script.check()
        for project in self.projects:
            project.check()
        return outcome

    def start_script(self) -> str:
        """Start a script in the main environment, and one in a project's."""
        places = [(["--env", ENV], self.lab.folder)]
        project = self.rng.choice(self.projects)
        if project.name:
            places.append(([], project.folder))
        for flags, folder in places:
            if script := Script.start(self.lab, flags, folder):
                self.scripts.append(script)
        return f"{len(self.scripts)} running"

    def end_scripts(self) -> str:
        count = len(self.scripts)
        while self.scripts:
            self.scripts.pop().finish()
            self.scripts_ended += 1
        return f"{count} ended well"

    def set_up_projects(self) -> str:
        children = [self.lab.start(project.words("project")) for project in self.projects]
        for child in children:
            self.lab.finish(child, [0])
        for project in self.projects:
            project.check()
        names = {project.name for project in self.projects}
        if "" in names or len(names) < len(self.projects):
            raise Violation(f"the projects do not have an environment each: {names}")
        return " and ".join(sorted(names))

    def run_command(self, kind: str, number: int | None, delay: float) -> str:
        words, before = self.words(kind), self.current
        active = [plant for plant in self.plants if before and plant.is_active_in(before)]
        child = self.lab.start(words)
        if number:
            with suppress(subprocess.TimeoutExpired):
                child.wait(delay * (1 if words[0] in ("clean", "envs") else 8))
            child.send_signal(number)
        # A task may be refused for want of an environment that runs. `setup` may not.
        allowed = [0] if words[0] == "setup" else [0, 2]
        output = self.lab.finish(child, [*allowed, -number, 128 + number] if number else allowed)
        killed = child.returncode not in allowed
        self.kills += killed
        after = self.current
        if after and kind != "fresh" and not all(plant.is_active_in(after) for plant in active):
            raise Violation(f"{words} left packages or settings behind:\n{output}")
        return "killed" if killed else f"status {child.returncode}"

    def find_all(self) -> None:
        """Each plant is in an environment that `envs` lists, or where `clean` moved it."""
        listed = {p.path.name: p for p in (*environments.published(), *environments.replaced())}
        for plant in self.plants:
            kept = list(self.lab.home.glob(f"kept/*/{plant.folder}"))
            prefix = listed.get(plant.folder)
            files = (
                folder / f"{plant.name}.py"
                for folder in (*kept, *([prefix.path] if prefix else []))
            )
            added = "".join(map(_text, (folder / "tfrecipes-added.txt" for folder in kept)))
            lines = [
                *(f"{name}=={version}" for name, version in plant.pins.items()),
                f"# {plant.name}=1",
            ]
            noted = set(lines) <= set(added.splitlines())
            if plant.name not in map(_text, files) or not (
                noted or (prefix and plant.is_active_in(prefix))
            ):
                raise Violation(f"{plant} is lost")
        if "the user's" not in map(_text, self.lab.folder.glob(f"{self.export.name}*")):
            raise Violation("the user's requirements.txt is lost")


def _text(path: Path) -> str:
    return path.read_text() if path.is_file() else ""


def sequences(
    lab: Lab, rng: random.Random, length: int = LENGTH
) -> Iterator[tuple[str, Callable[[], str]]]:
    sequence = Sequence(lab, rng)
    try:
        for kind in _OPENING:
            yield kind, partial(sequence.run, kind, None, 0, False)
        for kind in rng.choices(list(_WEIGHTS), list(_WEIGHTS.values()), k=length):
            number = rng.choice((None, None, None, signal.SIGTERM, signal.SIGKILL, signal.SIGKILL))
            yield kind, partial(sequence.run, kind, number, rng.random(), rng.random() < 0.2)
        yield "end exec", sequence.end_scripts
    finally:
        for script in sequence.scripts:
            script.child.terminate()
    print(
        f"sequences: {sequence.kills} kills, {4 * len(sequence.plants)} things planted, "
        f"{sequence.scripts_ended} scripts ran to their end",
        flush=True,
    )

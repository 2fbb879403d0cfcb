"""What other programs may rely on, one line for each promise.

At a release, add today's lines to the record: python tests/compatibility/surface.py
"""

import dataclasses
import importlib
import inspect
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tfrecipes import model
from tfrecipes.cli.tasks import build_namespace
from tfrecipes.system.home import shipped_content

RECORD = Path(__file__).parent / "data" / "surface.txt"
#: The helpers that docs/recipes.md offers to recipes.
HELPERS = {
    "pins": ("load_pins",),
    "installs": ("InstallOptions", "Choice", "choose", "install_steps", "shipped_lock"),
    "releases": ("Wheel", "versions", "pythons", "bounds", "cpu_wheels"),
    "wheels": ("use", "built", "wheel"),
}
#: Each is run with --json, and each has the same keys on any machine.
COMMANDS = (
    "list --machine m1",
    "doctor --machine m1",
    "setup --machine linux-cpu",
    "build-m1 --machine m1",
    "setup --machine linux-cpu --tf 0.1",
    "diagnose - --machine linux-cpu",
    "clean --plan",
    "envs",
)
LOG = "TypeError: Descriptors cannot not be created directly.\n"


def tasks():
    namespace = build_namespace([])
    for name, aliases in namespace.task_names.items():
        yield from (f"task {each}" for each in (name, *aliases))
        if "." in name and not aliases:  # A step has its recipe's flags.
            continue
        for flag in namespace[name].flags:
            start = f"flag {min((name, *aliases), key=len)} {flag.spelling}"
            yield f"{start} {flag.kind.__name__}{' positional' * flag.positional}"
            yield from (f"{start}={choice}" for choice in flag.choices)


def sessions():
    noxfile = str(shipped_content() / "noxfile.py")
    listing = _output("nox", "-f", noxfile, "--list", "--json", "-k", "not _")  # All of them.
    return (f"session {session['session']}" for session in json.loads(listing))


def api():
    things = {name: getattr(model, name) for name in model.__all__}
    for module, names in HELPERS.items():
        imported = importlib.import_module(f"tfrecipes.knowledge.{module}")
        things.update({f"{module}.{name}": getattr(imported, name) for name in names})
    for name, thing in things.items():
        yield f"api {name}"
        if inspect.isfunction(thing) or (
            inspect.isclass(thing) and dataclasses.is_dataclass(thing)
        ):
            parameters = list(inspect.signature(thing).parameters.values())
            required = [each.name for each in parameters if each.default is each.empty]
            yield f"api {name} needs ({', '.join(required)})"
            for place, each in enumerate(parameters):
                yield f"api {name} takes {each.name}" + f" at {place}" * (
                    each.kind is not each.KEYWORD_ONLY
                )


def json_keys():
    for command in COMMANDS:
        result = json.loads(_output("tfrecipes", *command.split(), "--json"))
        yield from (f"json {command}: {key}" for key in _keys(result, ""))


def _keys(value, path):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from _keys(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _keys(item, f"{path}[]")


def _output(*words):
    with tempfile.TemporaryDirectory() as home:
        env = {**os.environ, "TFRECIPES_HOME": home}
        argv = [sys.executable, "-m", *words]
        return subprocess.run(argv, input=LOG, env=env, capture_output=True, text=True).stdout


PARTS = {"task flag": tasks, "session": sessions, "api": api, "json": json_keys}

if __name__ == "__main__":
    lines = {line for part in PARTS.values() for line in part()}
    lines.update(RECORD.read_text().splitlines() if RECORD.exists() else ())
    RECORD.write_text("".join(f"{line}\n" for line in sorted(lines)))

"""Logs with their right answers, the ways that people save them, and environments to repair."""

import csv
import gzip
import html
import os
import sys
import textwrap
from pathlib import Path

import tomli

from support.program import ROOT
from tfrecipes.envs import installer
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.tools.diagnose.catalogue import load_catalogue
from tfrecipes.tools.diagnose.verdict import COMPUTED_KINDS

DATA = ROOT / "tests" / "tools" / "diagnose" / "data"


def samples():
    """Each log's path and its likeliest kind, or `none`."""
    for table in sorted(DATA.glob("*/expected.tsv")):
        for row in csv.DictReader(table.read_text("utf-8").splitlines(), delimiter="\t"):
            yield table.parent / row["log"], row["kind"]


def wordings():
    files = sorted(DATA.glob("wordings*.toml"))
    return [case for file in files for case in tomli.loads(file.read_text("utf-8"))["case"]]


def all_kinds():
    listed = {fault.problem.kind for fault in load_catalogue().faults.values()}
    return listed.union(COMPUTED_KINDS)


def sample(name):
    return next(DATA.glob(f"*/{name}.log")).read_text("utf-8")


def _each_line(template):
    return lambda text: "".join(template.format(line) + "\n" for line in text.splitlines())


def _hard_wrapped(text, width=37):
    lines = text.splitlines()
    return "\n".join(line[at : at + width] for line in lines for at in range(0, len(line), width))


def _word_wrapped(text):
    return "\n".join(textwrap.fill(line, 60, subsequent_indent="  ") for line in text.splitlines())


def _coloured(text):
    return text.replace(" ", "\x1b[0m \x1b[1;31m")


_stamped = _each_line("2024-05-06T07:08:09.1234567Z {}")
_TEXTS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no-break-spaces": lambda text: text.replace(" ", "\u00a0"),
    "colour": _coloured,
    "notebook-colour": lambda text: _coloured(text).replace("\x1b", "\\u001b"),
    "html": html.escape,
    "hard-wrapped": _hard_wrapped,
    "word-wrapped": _word_wrapped,
    "one-line": lambda text: text.replace("\n", " "),
    "quoted": _each_line("> {}"),
    "actions": _stamped,
    "jenkins": _each_line("[2024-05-06T07:08:09.123Z] {}"),
    "gitlab": _each_line("2024-05-06T07:08:09.123456Z 01O {}"),
    "clock": _each_line("[07:08:09] {}"),
    "gh-run-view": _each_line("build\tRun tests\t2024-05-06T07:08:09.1234567Z {}"),
    "docker-build": _each_line("#12 34.56 {}"),
    "compose": _each_line("web-1  | {}"),
    "syslog": _each_line("May  6 07:08:09 box run[412]: {}"),
    "wrapped-then-stamped": lambda text: _stamped(_hard_wrapped(text)),
}
#: From a log's text to the bytes of a file.
SAVED_AS = {
    **{name: lambda text, way=way: way(text).encode() for name, way in _TEXTS.items()},
    **{
        encoding: lambda text, encoding=encoding: text.encode(encoding, "replace")
        for encoding in ("utf-8-sig", "utf-16", "utf-32", "gbk")
    },
    "gzip": lambda text: gzip.compress(text.encode()),
    "powershell": lambda text: _hard_wrapped(text, 79).replace("\n", "\r\n").encode("utf-16"),
}


def empty_environment(path):
    installer.uv(["venv", "--no-config", "--python", sys.executable, path])
    return Prefix(Path(os.path.realpath(path)), str(path))


def install(env, *wanted):
    """As a user's installer would, but heedless of what that breaks."""
    python = Prefix(env).python
    installer.uv(["pip", "install", "--no-config", "--no-deps", "--python", python, *wanted])


def pretend(prefix, name, version, *requires, tag="py3-none-any", installer="pip"):
    """A package's metadata alone, which is all that the checks read."""
    info = prefix.site_packages / f"{name.replace('-', '_')}-{version}.dist-info"
    info.mkdir()
    needs = "".join(f"Requires-Dist: {need}\n" for need in requires)
    (info / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}"
    )
    (info / "WHEEL").write_text(f"Wheel-Version: 1.0\nTag: {tag}\n")
    (info / "INSTALLER").write_text(installer)
    (info / "RECORD").write_text(f"{info.name}/METADATA,,\n")
    return info


def contents(env):
    """Every file's identity, by name. Bytecode comes and goes with each run, so it is left out."""
    found = {}
    for folder, folders, files in os.walk(env):
        folders[:] = [name for name in folders if name != "__pycache__"]
        found[os.path.relpath(folder, env)] = None
        for name in files:
            status = os.lstat(os.path.join(folder, name))
            identity = (status.st_ino, status.st_size, status.st_mtime_ns)
            found[os.path.relpath(os.path.join(folder, name), env)] = identity
    return found

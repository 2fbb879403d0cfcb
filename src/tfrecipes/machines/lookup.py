"""The machine that `--machine` names: this one, a built-in profile, or a saved report."""

from __future__ import annotations

import json
import os
import re
import unicodedata
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeVar

from tfrecipes.model import BadInput, Gpu, Machine, Python, version_tuple
from tfrecipes.system.schemas import Invalid, structure
from tfrecipes.system.storage import FORMAT
from tfrecipes.system.text import read_text
from tfrecipes.tables.profiles import PROFILES


def machine_for(name_or_file: str) -> Machine:
    """Return a profile, or the machine in a `doctor --json` file. No name means this machine."""
    if not name_or_file:
        from tfrecipes.machines.detect import detect

        return detect()
    profile = name_or_file.strip().lower().replace("_", "-")
    if profile in PROFILES:
        return PROFILES[profile]

    path = Path(os.path.expanduser(name_or_file))
    if not os.path.lexists(path):
        raise BadInput(
            f"{name_or_file[:200]!r} is neither a built-in machine nor a file.",
            f"Choose from: {', '.join(PROFILES)}. "
            "Or save `tfrecipes doctor --json` on that machine, and name the file.",
        )
    return read_machine(path)


def machine_json(machine: Machine) -> dict[str, Any]:
    """Return the machine as `doctor --json` and receipts hold it."""
    return {
        **asdict(machine),
        "cpu_features": sorted(machine.cpu_features),
        "gpus": [asdict(gpu) for gpu in machine.gpus],
        "pythons": [asdict(python) for python in machine.pythons],
    }


_FIX = "Save it again with `tfrecipes doctor --json > machine.json` on that machine."
_SPELLINGS = {"darwin": "macos", "aarch64": "arm64", "amd64": "x86_64", "x86-64": "x86_64"}
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_LARGEST = 10**9
_WORDS = ("os", "arch", "process_arch", "vendor")
_OPTIONAL_VERSIONS = ("glibc", "driver", "compute_capability")
_VERSION = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9})*(?![0-9])[\w.+-]*")
_Part = TypeVar("_Part", Machine, Gpu, Python)


def read_machine(path: Path) -> Machine:
    """Read the machine from a report, a receipt, or a file that holds only that object."""
    text = read_text(path, "machine file", max_kb=1024)
    try:
        return parse_machine(text)
    except BadInput as error:
        problem = error.problems[0]
        raise BadInput(f"The machine file {path} {problem.cause}.", problem.fix) from error


def parse_machine(text: str) -> Machine:
    try:
        report = _decode(text)
        if not isinstance(report, dict):
            raise Invalid("needs an object at the top")
        if structure(report.get("format", FORMAT), float, "format") > FORMAT:
            raise BadInput("was written by a newer tfrecipes", "Upgrade tfrecipes.")
        fields = report.get("machine", report if "os" in report else None)
        if not isinstance(fields, dict):
            raise Invalid("has no `machine`")
        arch, pythons = fields.get("arch"), fields.get("pythons")
        if isinstance(pythons, list):
            fields["pythons"] = [{"arch": arch, **x} if isinstance(x, dict) else x for x in pythons]
        return _checked(structure({"process_arch": arch, **fields}, Machine, "machine"))
    except Invalid as error:
        raise BadInput(str(error), _FIX) from error


def _decode(text: str) -> object:
    """Return the first JSON object. A copy of a terminal may have a prompt around it."""
    start = re.search(r"^[^\S\n]*(?=[{\[]\s*[\"{}\]])", text, re.MULTILINE)
    if not text.strip():
        raise Invalid("is empty")
    try:
        return _tidied(json.JSONDecoder().raw_decode(text, start.end() if start else 0)[0])
    except json.JSONDecodeError as error:
        raise Invalid(f"is not JSON (line {error.lineno}: {error.msg})") from error
    except (RecursionError, ValueError) as error:
        raise Invalid("is nested too deeply or holds a huge number") from error


def _tidied(value: Any) -> Any:
    """Drop nulls, put keys in lower case, and remove whatever could drive a terminal."""
    if isinstance(value, dict):
        return {_tidied(k).lower(): _tidied(v) for k, v in value.items() if v is not None}
    if isinstance(value, list):
        return [_tidied(item) for item in value]
    return _CONTROL.sub(" ", _COLOUR.sub("", value)).strip() if isinstance(value, str) else value


def _checked(machine: Machine) -> Machine:
    """Check what the types cannot, and spell each name as detection does."""
    machine = _part(machine, "machine")
    if machine.os == "macos" and not version_tuple(machine.os_version):
        raise Invalid.value(machine.os_version, "machine.os_version", 'a version such as "14.7"')
    big_sur = (machine.os, machine.os_version) == ("macos", "10.16")
    return replace(
        machine,
        os_version="11.0" if big_sur else machine.os_version,
        cpu=machine.cpu.lower(),
        cpu_features=frozenset(name.lower().replace(".", "_") for name in machine.cpu_features),
        gpus=tuple(_part(gpu, "machine.gpus") for gpu in machine.gpus),
        pythons=tuple(_part(python, "machine.pythons") for python in machine.pythons),
    )


def _part(part: _Part, place: str) -> _Part:
    """Check the fields of a machine, a GPU or a Python by their names."""
    words = {}
    for name, value in vars(part).items():
        least, wanted = 1 if name == "cores" else 0, ""
        if name in _WORDS:
            word = unicodedata.normalize("NFKC", value).lower()
            words[name] = _SPELLINGS.get(word, word)
            if not re.fullmatch(r"[\w-]{1,40}", word):
                wanted = "one word"
        elif name == "version" or (name in _OPTIONAL_VERSIONS and value):
            if not _VERSION.fullmatch(value):
                wanted = "a version"
        elif isinstance(value, (int, float)) and not least <= value <= _LARGEST:  # NaN fails too.
            wanted = f"from {least} to {_LARGEST}"
        if wanted:
            raise Invalid.value(value, f"{place}.{name}", wanted)
    return replace(part, **words)  # type: ignore[arg-type]

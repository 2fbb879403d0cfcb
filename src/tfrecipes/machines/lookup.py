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

_FIX = "Save it again with `tfrecipes doctor --json > machine.json` on that machine."
#: A line that starts a JSON object or list. A prompt such as `[me@host ~]$` is none.
_JSON_START = re.compile(r"^[^\S\n]*(?=[{\[]\s*[\"{}\]])", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")

#: The fields that hold one word, and detection's spelling of the words that have several.
_WORD_FIELDS = ("os", "arch", "process_arch", "vendor")
_SPELLINGS = {"darwin": "macos", "aarch64": "arm64", "amd64": "x86_64", "x86-64": "x86_64"}
#: The fields that hold a version or nothing.
_OPTIONAL_VERSION_FIELDS = ("glibc", "driver", "compute_capability")
_VERSION = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9})*(?![0-9])[\w.+-]*")
_LARGEST_NUMBER = 10**9
_Part = TypeVar("_Part", Machine, Gpu, Python)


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


def read_machine(path: Path) -> Machine:
    """Read the machine from a report, a receipt, or a file that holds only that object."""
    text = read_text(path, "machine file", max_kb=1024)
    try:
        return parse_machine(text)
    except BadInput as error:
        problem = error.problems[0]
        raise BadInput(f"The machine file {path} {problem.cause}.", problem.fix) from error


def parse_machine(text: str) -> Machine:
    """Parse a machine file. An error's cause continues the sentence "The machine file ..."."""
    try:
        fields = _machine_fields(_decode(text))
        return _checked_machine(structure(fields, Machine, "machine"))
    except Invalid as error:
        raise BadInput(str(error), _FIX) from error


def _decode(text: str) -> object:
    """Return the first JSON object. A copy of a terminal may have a prompt around it."""
    if not text.strip():
        raise Invalid("is empty")
    match = _JSON_START.search(text)
    start = match.end() if match else 0
    try:
        value, _end = json.JSONDecoder().raw_decode(text, start)
        return _tidied(value)
    except json.JSONDecodeError as error:
        raise Invalid(f"is not JSON (line {error.lineno}: {error.msg})") from error
    except (RecursionError, ValueError) as error:
        raise Invalid("is nested too deeply or holds a huge number") from error


def _tidied(value: Any) -> Any:
    """Drop nulls, put keys in lower case, and remove whatever could drive a terminal."""
    if isinstance(value, dict):
        tidy = {}
        for key, item in value.items():
            if item is not None:
                tidy[_tidied(key).lower()] = _tidied(item)
        return tidy
    if isinstance(value, list):
        return [_tidied(item) for item in value]
    if isinstance(value, str):
        colourless = _COLOUR.sub("", value)
        return _CONTROL.sub(" ", colourless).strip()
    return value


def _machine_fields(report: object) -> dict[str, Any]:
    """Find the machine's object in a report, and add the fields that it may leave out."""
    if not isinstance(report, dict):
        raise Invalid("needs an object at the top")
    if structure(report.get("format", FORMAT), float, "format") > FORMAT:
        raise BadInput("was written by a newer tfrecipes", "Upgrade tfrecipes.")

    fields = report.get("machine")
    if fields is None and "os" in report:  # The file holds the machine alone.
        fields = report
    if not isinstance(fields, dict):
        raise Invalid("has no `machine`")

    # The process and each Python have the machine's architecture, unless they name another.
    arch = fields.get("arch")
    fields.setdefault("process_arch", arch)
    if isinstance(fields.get("pythons"), list):
        for python in fields["pythons"]:
            if isinstance(python, dict):
                python.setdefault("arch", arch)
    return fields


def _checked_machine(machine: Machine) -> Machine:
    """Check what the types cannot, and spell each name as detection does."""
    machine = _checked_part(machine, "machine")
    os_version = machine.os_version
    if machine.os == "macos":
        if not version_tuple(os_version):
            raise Invalid.value(os_version, "machine.os_version", 'a version such as "14.7"')
        if os_version == "10.16":  # Old programs see macOS 11 so.
            os_version = "11.0"
    return replace(
        machine,
        os_version=os_version,
        cpu=machine.cpu.lower(),
        cpu_features=frozenset(name.lower().replace(".", "_") for name in machine.cpu_features),
        gpus=tuple(_checked_part(gpu, "machine.gpus") for gpu in machine.gpus),
        pythons=tuple(_checked_part(python, "machine.pythons") for python in machine.pythons),
    )


def _checked_part(part: _Part, place: str) -> _Part:
    """Check the fields of a machine, a GPU or a Python by their names."""
    words: dict[str, Any] = {}
    for name, value in vars(part).items():
        field = f"{place}.{name}"
        if name in _WORD_FIELDS:
            words[name] = _checked_word(value, field)
        elif name == "version" or (name in _OPTIONAL_VERSION_FIELDS and value):
            if not _VERSION.fullmatch(value):
                raise Invalid.value(value, field, "a version")
        elif isinstance(value, (int, float)):
            least = 1 if name == "cores" else 0
            if not least <= value <= _LARGEST_NUMBER:  # NaN fails too.
                raise Invalid.value(value, field, f"from {least} to {_LARGEST_NUMBER}")
    return replace(part, **words)


def _checked_word(value: str, field: str) -> str:
    word = unicodedata.normalize("NFKC", value).lower()  # Full-width letters become plain ones.
    if not re.fullmatch(r"[\w-]{1,40}", word):
        raise Invalid.value(value, field, "one word")
    return _SPELLINGS.get(word, word)

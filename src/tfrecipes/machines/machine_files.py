"""Reading a saved `doctor --json` report, which people move between machines and edit."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrecipes.model import BadInput, Gpu, Machine, Python, version_tuple
from tfrecipes.system.storage import FORMAT
from tfrecipes.system.text import read_text

_FIX = "Save it again with `tfrecipes doctor --json > machine.json` on that machine."
_SPELLINGS = {"darwin": "macos", "aarch64": "arm64", "amd64": "x86_64", "x86-64": "x86_64"}
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_LARGEST = 10**9


def read_machine(path: Path) -> Machine:
    """The machine in a report or a receipt, or in a file that holds only that object."""
    text = read_text(path, "machine file", max_kb=1024)
    try:
        return parse_machine(text)
    except BadInput as error:
        problem = error.problems[0]
        raise BadInput(f"The machine file {path} {problem.cause}.", problem.fix) from error


def parse_machine(text: str) -> Machine:
    report = _Fields(_decode(text), "")
    if report.number("format", FORMAT) > FORMAT:
        raise BadInput("was written by a newer tfrecipes", "Upgrade tfrecipes.")
    if "machine" in report.values:
        return _machine(_Fields(report.values["machine"], "machine"))
    if "os" not in report.values:
        raise BadInput("has no `machine`", _FIX)
    return _machine(report)


def _decode(text: str) -> object:
    """The first JSON object. A copy of a terminal may have a prompt or progress around it."""
    start = re.search(r"^[^\S\n]*(?=[{\[]\s*[\"{}\]])", text, re.MULTILINE)
    if not text.strip():
        raise BadInput("is empty", _FIX)
    try:
        return json.JSONDecoder().raw_decode(text, start.end() if start else 0)[0]
    except json.JSONDecodeError as error:
        raise BadInput(f"is not JSON (line {error.lineno}: {error.msg})", _FIX) from error
    except (RecursionError, ValueError) as error:
        raise BadInput("is nested too deeply or holds a huge number", _FIX) from error


def _machine(fields: _Fields) -> Machine:
    system, arch = fields.word("os"), fields.word("arch")
    os_version = fields.text("os_version")
    if system == "macos" and not version_tuple(os_version):
        raise fields.wrong("os_version", 'a version such as "14.7"')
    features = fields.items("cpu_features", None)
    if not all(isinstance(feature, str) for feature in features):
        raise fields.wrong("cpu_features", "a list of names")
    tools = _Fields(fields.values.get("tools", {}), "tools")
    return Machine(
        os=system,
        os_version="11.0" if (system, os_version) == ("macos", "10.16") else os_version,
        arch=arch,
        process_arch=fields.word("process_arch", arch),
        cpu=fields.text("cpu").lower(),
        cpu_features=frozenset(name.strip().lower().replace(".", "_") for name in features),
        cores=int(fields.number("cores", least=1)),
        memory_gb=fields.number("memory_gb"),
        disk_free_gb=fields.number("disk_free_gb"),
        cpu_brand=fields.text("cpu_brand", ""),
        glibc=fields.version("glibc", ""),
        gpus=tuple(map(_gpu, fields.objects("gpus"))),
        pythons=tuple(
            Python(python.version("version"), python.text("path"), python.word("arch", arch))
            for python in fields.objects("pythons")
        ),
        tools={_plain(name): tools.text(name) for name in tools.values},
    )


def _gpu(fields: _Fields) -> Gpu:
    return Gpu(
        fields.word("vendor"),
        fields.text("name"),
        int(fields.number("memory_mb", 0)),
        fields.version("driver", ""),
        fields.version("compute_capability", ""),
    )


def _plain(text: str) -> str:
    """Text that is safe to print: nothing in it can drive a terminal."""
    return _CONTROL.sub(" ", _COLOUR.sub("", text)).strip()


class _Fields:
    """One JSON object, read by type. A field with no default must be there."""

    def __init__(self, values: object, place: str) -> None:
        if not isinstance(values, Mapping):
            raise BadInput(f"needs an object {f'at `{place}`' if place else 'at the top'}", _FIX)
        self.values = {str(name).strip().lower(): value for name, value in values.items()}
        self._prefix = f"{place}." if place else ""

    def wrong(self, name: str, wanted: str) -> BadInput:
        found = json.dumps(self.values[name])[:60]
        return BadInput(f"has {found} for `{self._prefix}{name}`, which must be {wanted}", _FIX)

    def _get(self, name: str, default: object) -> object:
        value = self.values.get(name)
        if value is None and default is None:
            raise BadInput(f"has no `{self._prefix}{name}`", _FIX)
        return default if value is None else value

    def text(self, name: str, default: str | None = None) -> str:
        value = self._get(name, default)
        if not isinstance(value, str):
            raise self.wrong(name, "text in quotes")
        return _plain(value)

    def word(self, name: str, default: str | None = None) -> str:
        value = unicodedata.normalize("NFKC", self.text(name, default)).lower()
        if not re.fullmatch(r"[\w-]{1,40}", value):
            raise self.wrong(name, "one word")
        return _SPELLINGS.get(value, value)

    def version(self, name: str, default: str | None = None) -> str:
        value = self.text(name, default)
        if value != default and not re.fullmatch(
            r"[0-9]{1,9}(\.[0-9]{1,9})*(?![0-9])[\w.+-]*", value
        ):
            raise self.wrong(name, "a version")
        return value

    def number(self, name: str, default: int | None = None, *, least: int = 0) -> float:
        value = self._get(name, default)
        if isinstance(value, bool) or not isinstance(value, (int, float)):
            raise self.wrong(name, "a number")
        if not least <= value <= _LARGEST:  # False for NaN too.
            raise self.wrong(name, f"from {least} to {_LARGEST}")
        return value

    def items(self, name: str, default: list[Any] | None) -> list[Any]:
        value = self._get(name, default)
        if not isinstance(value, list):
            raise self.wrong(name, "a list")
        return value

    def objects(self, name: str) -> list[_Fields]:
        items = enumerate(self.items(name, []))
        return [_Fields(item, f"{self._prefix}{name}[{index}]") for index, item in items]

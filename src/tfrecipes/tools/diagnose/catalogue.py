"""Reads the catalogue: ours in `faults/*.toml`, then any `faults` folder of the user's."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import tomli

from tfrecipes.model import BadInput, Problem
from tfrecipes.system.home import content_roots
from tfrecipes.system.text import read_text
from tfrecipes.tools.diagnose.fixes import check_recipe
from tfrecipes.tools.diagnose.phrases import Phrase, parse

FORMAT = 1
SHIPPED = Path(__file__).with_name("faults")

_MATCHING = {"messages": list, "near": list, "unless": list, "needs": list}
_KEYS: dict[str, dict[str, type]] = {
    "file": {"format": int, "patterns": dict, "clues": dict, "fault": list, "symptom": list},
    "fault": {
        **dict.fromkeys(("name", "kind", "severity", "cause", "fix", "check", "report"), str),
        "confirmed": bool,
        "minor": bool,
        "explains": list,
        "fixes": list,
        **_MATCHING,
    },
    "symptom": {"kinds": list, "cases": list, **_MATCHING},
    "case": {"when": list, "kinds": list},
}


@dataclass(frozen=True)
class KnownFault:
    """One entry of the catalogue: the finding that it gives, and how that ranks."""

    #: What the catalogue calls it: its kind, unless two entries share that.
    name: str
    finding: Problem
    #: A minor fault ranks after other errors: it is often a side effect, or is not fatal.
    minor: bool
    #: Kinds whose messages this fault also causes. They are left out when this one is certain.
    explains: tuple[str, ...]
    #: Fixes that are worded for each reader, such as `release:<2.16`. They follow `finding.fix`.
    fixes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Case:
    """The faults that a symptom can mean, likeliest first, when all of these clues are present."""

    when: tuple[str, ...]
    kinds: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Symptom:
    """Wordings of one message, and what it means."""

    messages: tuple[Phrase, ...]
    near: tuple[Phrase, ...]
    unless: tuple[Phrase, ...]
    needs: tuple[str, ...]
    #: The first case whose clues are present decides.
    cases: tuple[Case, ...]


@dataclass(frozen=True)
class FaultCatalogue:
    faults: Mapping[str, KnownFault]
    symptoms: tuple[Symptom, ...]
    clues: Mapping[str, tuple[Phrase, ...]]


def load_catalogue() -> FaultCatalogue:
    folders = [SHIPPED, *(root / "faults" for root in content_roots())]
    paths = [path for folder in folders for path in sorted(folder.glob("[!.]*.toml"))]
    return _parse(tuple((path, read_text(path, "fault catalogue")) for path in paths))


@lru_cache(maxsize=1)
def _parse(texts: tuple[tuple[Path, str], ...]) -> FaultCatalogue:
    files = {}
    for path, text in texts:
        with _reading(path):
            files[path] = _checked(tomli.loads(text), "file")
            if files[path].get("format", FORMAT) > FORMAT:
                raise ValueError("it was written for a newer tfrecipes")
            _strings(list(files[path].get("patterns", {}).values()))

    patterns = {k: v for file in files.values() for k, v in file.get("patterns", {}).items()}
    faults: dict[str, KnownFault] = {}
    clues: dict[str, tuple[Phrase, ...]] = {}
    symptoms: dict[Path, list[Symptom]] = {}
    for path, file in files.items():
        with _reading(path):
            for name, phrases in file.get("clues", {}).items():
                clues[name] = clues.get(name, ()) + _phrases(phrases, patterns, path)
            entries = [_checked(entry, "symptom") for entry in file.get("symptom", ())]
            for entry in file.get("fault", ()):
                fault = _fault(_checked(entry, "fault"))
                faults[fault.name] = fault
                if "messages" in entry:
                    entries.append({**entry, "kinds": [fault.name]})
            symptoms[path] = [_symptom(entry, patterns, path) for entry in entries]

    catalogue = FaultCatalogue(faults, tuple(s for own in symptoms.values() for s in own), clues)
    for path, own in symptoms.items():
        with _reading(path):
            for symptom in own:
                _check_names(symptom, catalogue)
    return catalogue


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, ValueError, re.error) as error:
        why = f"an entry has no {error}" if isinstance(error, KeyError) else error
        raise BadInput(
            f"The fault catalogue {path} is not valid: {why}.", "Correct that file."
        ) from error


def _checked(entry: object, what: str) -> dict[str, Any]:
    if not isinstance(entry, dict):
        raise ValueError(f"a {what} must be a table")
    for key, value in entry.items():
        if key not in _KEYS[what]:
            raise ValueError(f"a {what} has no key `{key}`, only {', '.join(_KEYS[what])}")
        if not isinstance(value, _KEYS[what][key]):
            raise ValueError(f"`{key}` must be a {_KEYS[what][key].__name__}")
    return entry


def _strings(value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ValueError(f"{value!r} must be a list of strings")
    return tuple(value)


def _phrases(texts: object, patterns: Mapping[str, str], path: Path) -> tuple[Phrase, ...]:
    phrases = tuple(phrase for text in _strings(texts) for phrase in parse(text, patterns))
    # Tests compile the shipped phrases. A user's must fail here, not in a scan.
    if path.parent != SHIPPED:
        for phrase in phrases:
            phrase.pattern.search(b"")
    return phrases


def _fault(entry: Mapping[str, Any]) -> KnownFault:
    severity = entry.get("severity", "error")
    if severity not in ("error", "harmless"):
        raise ValueError("`severity` must be error or harmless")
    fixes = tuple(map(check_recipe, _strings(entry.get("fixes", []))))
    texts = (
        entry["cause"],
        entry.get("fix", "") if fixes else entry["fix"],
        entry.get("check", ""),
    )
    cause, fix, check = (" ".join(text.split()) for text in texts)
    finding = Problem(
        cause,
        fix,
        kind=entry["kind"],
        severity=severity,
        check=check,
        confirmed=entry.get("confirmed", False),
        report=entry.get("report", ""),
    )
    explains = _strings(entry.get("explains", []))
    name = entry.get("name", finding.kind)
    return KnownFault(name, finding, entry.get("minor", False), explains, fixes)


def _symptom(entry: Mapping[str, Any], patterns: Mapping[str, str], path: Path) -> Symptom:
    cases = [_checked(case, "case") for case in entry.get("cases", ())]
    cases.append({"when": [], "kinds": entry["kinds"]})
    return Symptom(
        _phrases(entry["messages"], patterns, path),
        _phrases(entry.get("near", []), patterns, path),
        _phrases(entry.get("unless", []), patterns, path),
        _strings(entry.get("needs", [])),
        tuple(Case(_strings(case["when"]), _strings(case["kinds"])) for case in cases),
    )


def _check_names(symptom: Symptom, catalogue: FaultCatalogue) -> None:
    for case in symptom.cases:
        for clue in (*symptom.needs, *case.when):
            if clue.removeprefix("not ") not in catalogue.clues:
                raise ValueError(f"no clue is named {clue}")
        for kind in case.kinds:
            if kind not in catalogue.faults:
                raise ValueError(f"no fault is named {kind}")
            if len(case.kinds) > 1 and not catalogue.faults[kind].finding.check:
                raise ValueError(f"{kind} is one of several candidates, so it needs a `check`")

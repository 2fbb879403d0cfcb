"""Turns the messages found in a log into findings, likeliest first."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import inf
from typing import NamedTuple

from packaging.requirements import Requirement

from tfrecipes.envs.prefixes import Prefix
from tfrecipes.model import Machine, Problem
from tfrecipes.tables import releases
from tfrecipes.tools.diagnose import fixes
from tfrecipes.tools.diagnose.catalogue import FaultCatalogue, KnownFault
from tfrecipes.tools.diagnose.circumstances import situation_of
from tfrecipes.tools.diagnose.fitting import fitted
from tfrecipes.tools.diagnose.rules import companions, gpus, installs, names, packages, presence
from tfrecipes.tools.diagnose.scanning import Scan, Sighting
from tfrecipes.tools.diagnose.situation import Situation

RULES = (names, companions, presence, installs, gpus, packages)


class Ranked(NamedTuple):
    """A finding, after the fields by which findings are sorted."""

    is_harmless: bool
    is_minor: bool
    is_possible: bool
    position: float
    finding: Problem


def conclude(
    scan: Scan, catalogue: FaultCatalogue, machine: Machine | None, env: Prefix | None
) -> list[Problem]:
    """Return the findings, errors first: certain before possible, then in the log's order."""
    situation = situation_of(scan.excerpt, machine, env)
    listed = list(_listed(scan, catalogue, machine, situation))
    explained = {
        kind for fault, found in listed if not found.is_possible for kind in fault.explains
    }
    ranked = [found for fault, found in listed if fault.name not in explained]

    computed = [answer for rule in RULES for answer in rule.answers(scan.excerpt, situation)]
    has_error = any(not (each.is_harmless or each.is_minor) for _, each in listed) or any(
        not (answer.is_fallback or answer.minor) for answer in computed
    )
    answers = [
        answer
        for answer in computed
        if answer.finding.kind not in explained and not (answer.is_fallback and has_error)
    ]
    replaced = {kind for answer in answers for kind in (answer.finding.kind, *answer.replaces)}
    ranked = [each for each in ranked if each.finding.kind not in replaced]
    # A missing name is often the last consequence of what the catalogue found.
    ranked += [Ranked(False, a.minor, bool(a.finding.check), inf, a.finding) for a in answers]

    findings: dict[str, Problem] = {}
    for each in sorted(ranked, key=lambda each: each[:-1]):
        finding = replace(each.finding, fix=fitted(each.finding.fix, situation))
        findings.setdefault(finding.kind, finding)
    return list(findings.values())


def _listed(
    scan: Scan, catalogue: FaultCatalogue, machine: Machine | None, situation: Situation
) -> Iterator[tuple[KnownFault, Ranked]]:
    """Yield the catalogue's findings."""
    known = {
        "windows": situation.os == "windows",
        "wants-gpu": situation.wants_gpu,
        "tensorflow-1": all(release.startswith("1.") for release in situation.releases),
    }
    if machine:
        known.update(_machine_clues(machine))
    for sighting in scan.sightings:
        kinds = _settled(_candidates(sighting, scan, catalogue, known), situation)
        for kind in kinds:
            fault = catalogue.faults[kind]
            worded = (fixes.from_recipe(recipe, situation) for recipe in fault.fixes)
            doubt = "" if fault.finding.confirmed else "(This fix is unconfirmed.)"
            fix = " ".join(filter(None, (fault.finding.fix, *worded, doubt)))
            check = fault.finding.check if len(kinds) > 1 else ""
            finding = replace(fault.finding, evidence=sighting.quote, fix=fix, check=check)
            is_harmless = finding.severity == "harmless"
            yield fault, Ranked(is_harmless, fault.minor, bool(check), sighting.position, finding)


def _settled(kinds: tuple[str, ...], situation: Situation) -> tuple[str, ...]:
    """Choose between candidates by the environment's versions, where the release table can."""
    version = situation.versions.get("tensorflow")
    if not (situation.env and version) or len(kinds) < 2:
        return kinds
    for limit in releases.bounds(version):
        wanted = Requirement(limit.text)
        installed = situation.versions.get(wanted.name)
        if limit.kind in kinds and installed and not wanted.specifier.contains(installed, True):
            return (limit.kind,)
    of_limits = {limit.kind for each in releases.minors() for limit in releases.bounds(each)}
    return tuple(kind for kind in kinds if kind not in of_limits) or kinds


def _candidates(
    sighting: Sighting, scan: Scan, catalogue: FaultCatalogue, known: dict[str, bool]
) -> tuple[str, ...]:
    texts = {scan.head, sighting.surroundings, scan.tail}

    def shown(clue: str) -> bool:
        if clue in known:
            return known[clue]
        return any(phrase.is_in(text) for phrase in catalogue.clues[clue] for text in texts)

    def all_true(conditions: Iterable[str]) -> bool:
        return all(shown(c.removeprefix("not ")) != c.startswith("not ") for c in conditions)

    if not all_true(sighting.symptom.needs):
        return ()
    return next((case.kinds for case in sighting.symptom.cases if all_true(case.when)), ())


def _machine_clues(machine: Machine) -> dict[str, bool]:
    """Return the clues that a known machine supplies, which need not be read from the log."""
    clues = {
        "mac": machine.os == "macos",
        "not-mac": machine.os != "macos",
        "arm": machine.arch == "arm64",
        "intel-cpu": machine.arch == "x86_64",
        "no-avx": machine.arch == "x86_64" and "avx" not in machine.cpu_features,
    }
    if machine.process_arch != machine.arch:
        clues["intel-python"] = True
    return clues

"""Translates the version ranges of Poetry and conda into pip's."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from tfrecipes.model import version_tuple

_PART = re.compile(r"(\^|~=?|[<>]=?|!=|={0,3})v?(\d[\w.*+!-]{0,60})")


def from_poetry(text: str) -> str:
    """Translate a range such as `^2.4`, `~1.15` or `>=3.6 <3.9`."""
    return _translate(text, _poetry_part)


def from_conda(text: str) -> str:
    """Translate a range such as `=1.15`, `1.15*` or `>=1.14,<2|2.1.*`."""
    return _translate(text, _conda_part)


def series(version: str) -> str:
    """Return the specifier for a version as people say it: 1.14 means any 1.14.x."""
    version = re.sub(r"\.[xX*].*", "", version)
    return f"=={version}.*" if re.fullmatch(r"\d+(\.\d+)?", version) else f"=={version}"


def _translate(text: str, translate_part: Callable[[str, str], list[str]]) -> str:
    """What is not a range is returned as it is, for the requirement's parser to refuse."""
    alternatives = []
    for alternative in re.split(r"\|\|?", re.sub(r"(?<=[<>=~^])\s+", "", text)):
        clauses = []
        for word in re.split(r"[,\s]+", alternative):
            if word in ("", "*"):
                continue
            part = _PART.fullmatch(word)
            if not part:
                return f"=={text}"
            clauses += translate_part(part[1], part[2])
        alternatives.append(clauses)
    if len(alternatives) == 1:
        return ",".join(alternatives[0])
    return ",".join(_span(alternatives))


def _poetry_part(operator: str, version: str) -> list[str]:
    if operator not in ("^", "~"):
        return _plain_part(operator, version)
    version = version.removesuffix(".*")
    numbers = _numbers(version)
    last = len(numbers) - 1
    if operator == "~":  # The minor version stays, if one is given.
        place = min(1, last)
    else:  # The first number that is not 0 stays.
        place = next((index for index, number in enumerate(numbers) if number), last)
    return [f">={version}", f"<{_bumped(numbers, place)}"]


def _conda_part(operator: str, version: str) -> list[str]:
    version = re.sub(r"\.?\*$", ".*", version)
    return [series(version)] if operator == "=" else _plain_part(operator, version)


def _plain_part(operator: str, version: str) -> list[str]:
    if operator in ("", "="):
        return ["==" + re.sub(r"\.[xX]$", ".*", version)]
    if operator not in ("==", "!="):  # Only these two take a wildcard.
        version = version.removesuffix(".*")
    return [operator + version]


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.split(r"[^\d.]", version)[0].split(".") if part]


def _bumped(numbers: Sequence[int], place: int) -> str:
    return ".".join(map(str, (*numbers[:place], numbers[place] + 1)))


def _span(alternatives: list[list[str]]) -> list[str]:
    """Return one range that covers all alternatives, as pip has no `or`."""
    lows = []
    highs = []
    for clauses in alternatives:
        bounds = []
        for clause in clauses:
            bounds += _as_bounds(clause)
        lows += [bound for bound in bounds if bound.startswith(">")][:1]
        highs += [bound for bound in bounds if bound.startswith("<")][:1]

    def version_of(bound: str) -> tuple[int, ...]:
        return version_tuple(bound.lstrip("<>="))

    # An end stays open if any alternative leaves it open.
    span = []
    if len(lows) == len(alternatives):
        span.append(min(lows, key=version_of))
    if len(highs) == len(alternatives):
        span.append(max(highs, key=version_of))
    return span


def _as_bounds(clause: str) -> list[str]:
    """Write `==` and `~=` as a lower and an upper bound."""
    if not clause.startswith(("==", "~=")):
        return [clause]
    version = clause.lstrip("=~").removesuffix(".*")
    numbers = _numbers(version)
    if clause.startswith("~="):
        high = f"<{_bumped(numbers, max(len(numbers) - 2, 0))}"
    elif clause.endswith("*"):
        high = f"<{_bumped(numbers, len(numbers) - 1)}"
    else:
        high = f"<={version}"
    return [f">={version}", high]

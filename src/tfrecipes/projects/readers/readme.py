"""The versions that a README states. Prose never adds a package, so they are constraints."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from urllib.parse import unquote

from tfrecipes.model import version_tuple
from tfrecipes.projects.readers.pip_commands import from_command, ties_of_command
from tfrecipes.projects.readers.source import CONSTRAINTS, Source
from tfrecipes.projects.readers.versions import series
from tfrecipes.resolve.ties import is_vendors
from tfrecipes.tables import releases

_MAX_LINE = 2000
_VERSION = r"[123]\.(?:\d{1,2}|x)(?:\.(?:\d{1,2}|x))?(?!\d|\.\d|\s?%)"
_STATEMENT = re.compile(
    r"(?<![\w./-])(?P<name>tensorflow|tf|keras|python)(?:[-_ ][cg]pu)?"
    r"[\s:(|,]{0,30}(?:versions?[\s:]{0,3})?(?P<sign>[<>=~]=?)?\s?[vr]?"
    rf"(?P<version>{_VERSION})"
    rf"(?:\s?(?:-|–|~|to|or|and|/|,)\s?(?P<below><=?)?\s?(?P<last>{_VERSION}))?"
    r"(?P<open>\s?\+|\)?,? \(?(?:or|and) (?:higher|later|above|newer|greater|up))?",
    re.IGNORECASE,
)
#: A sentence with one of these words may name a version that does not work, or another branch's.
_DOUBT = re.compile(
    r"(?i)\b(not|no|never|cannot|\w+n[’']t|incompatible|unsupported|untested|deprecated|dropped"
    r"|todo|planned|soon|branch|if you|previous(ly)?|old(er)?|legacy"
    r"|migrat\w+|port\w* from)\b|\[ \]"
)
_BADGE = re.compile(r"/badge/([A-Za-z]+)-([^-\s)]+)\S*")


def read(source: Source) -> None:
    source.is_hint = True
    stated: dict[str, list[tuple[str, str]]] = defaultdict(list)
    commanded: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for number, line in enumerate(source.text.split("\n"), 1):
        line, origin = line[:_MAX_LINE], source.at(number)
        for command in line.split("`"):
            # A README's advice on pip's settings is for some readers only, so none is kept.
            ties = ties_of_command(command, origin, {})
            # It also offers a vendor's builds for several GPUs, of which none need be this one.
            source.ties += [tie for tie in ties if not is_vendors(tie.index)]
            for item in from_command(command, origin):
                if not item.is_direct and item.specifier:
                    name = "tensorflow" if item.name in releases.DISTRIBUTIONS else item.name
                    commanded[name].append((item.specifier, origin))
        for name, versions in _statements(line):
            stated[name].append((versions, origin))
    for name, found in {**stated, **commanded}.items():
        if versions := _agreed([versions for versions, _ in found]):
            if name == "python":
                source.allow_python(versions, found[0][1])
            else:
                source.add(name + versions, found[0][1], CONSTRAINTS)


def _statements(line: str) -> Iterator[tuple[str, str]]:
    line = _BADGE.sub(lambda badge: f" {badge[1]} {unquote(badge[2]).replace('|', '/')} ", line)
    line = re.sub(r"\]\([^\s)]*\)|https?:\S*|[*`\[\]]", "", line)
    for written, meant in (("&gt;", ">"), ("&lt;", "<"), ("≥", ">="), ("≤", "<="), (" / ", "/")):
        line = line.replace(written, meant)
    for sentence in re.split(r"[.;!] ", line):
        if _DOUBT.search(sentence):
            continue
        for found in _STATEMENT.finditer(sentence):
            name = {"tf": "tensorflow"}.get(found["name"].lower(), found["name"].lower())
            if name != "tensorflow" or found["version"][0] != "3":
                yield name, _versions(found)


def _versions(found: re.Match[str]) -> str:
    version, last = (re.sub(r"(?i)\.x.*", "", found[key] or "") for key in ("version", "last"))
    sign = found["sign"] or ""
    if found["open"]:
        return f">={version}"
    if found["below"]:
        return f">={version},{found['below']}{last}"
    if last:
        return _covering([version, last])
    if sign.startswith(("<", ">")):
        return sign + version
    # People write "TensorFlow 2.0" for all of TensorFlow 2.
    return series("2" if version == "2.0" and not sign else version)


def _covering(versions: list[str]) -> str:
    """Return the range from the first of these series to the end of the last."""
    low, *_, high = sorted(versions, key=version_tuple)
    *major, last = version_tuple(high)[:2]
    return f">={low},<{'.'.join(map(str, (*major, last + 1)))}"


def _agreed(found: list[str]) -> str:
    """Return one range for all statements about a package, or none if they are at odds."""
    distinct = list(dict.fromkeys(found))
    if len(distinct) == 1:
        return distinct[0]
    versions = [x[2:].removesuffix(".*") for x in distinct if re.fullmatch(r"==[\d.]+\*?", x)]
    # "TensorFlow 2" adds nothing to "TensorFlow 2.3".
    versions = [x for x in versions if not any(other.startswith(f"{x}.") for other in versions)]
    if len({version_tuple(version)[0] for version in versions}) != 1:
        return ""
    return series(versions[0]) if len(versions) == 1 else _covering(versions)

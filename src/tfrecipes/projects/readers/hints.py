"""Files that tell what the author used: a Dockerfile, a README, and `.python-version`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

from tfrecipes.model import version_tuple
from tfrecipes.model.requirements import logical_lines
from tfrecipes.projects.readers.pip import from_command, ties_of_command
from tfrecipes.projects.readers.source import Source, without_repeats
from tfrecipes.projects.readers.versions import series
from tfrecipes.resolve.requirements import CONSTRAINTS, ITEMS
from tfrecipes.resolve.ties import is_vendors
from tfrecipes.tables import releases

_MAX_VALUE = 2000
_TENSORFLOW_IMAGE = re.compile(
    r"(intel-optimized-)?tensorflow(-(gpu|training|notebook|aarch64))?|tf2?-[cg]pu(\.\d.*)?"
)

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
_SPELLINGS = {"&gt;": ">", "&lt;": "<", "≥": ">=", "≤": "<=", " / ": "/"}


def read_python_version(source: Source) -> None:
    """Read pyenv's `.python-version`, or the `runtime.txt` of Heroku and Binder.

    The first version is taken. Such a file may also name a virtualenv, which tells nothing.
    """
    for number, line in logical_lines(source.text):
        if found := re.match(r"(?i)(?:c?python[-@ ]?)?([23]\.\d+)", line):
            source.allow_python(found[1], source.at(number))
            return


def read_dockerfile(source: Source) -> None:
    """Take the TensorFlow and Python of the image, and what is installed with pip."""
    variables: dict[str, str] = {}
    for number, instruction, text in _instructions(source.text):
        origin = source.at(number)
        text = _with_variables(text, variables)
        if instruction in ("ARG", "ENV"):
            pairs = re.findall(r"""(?<!\S)(\w+)=("[^"]*"|'[^']*'|\S*)""", text)
            if not pairs:  # The older form, `ENV NAME value`.
                pairs = re.findall(r"^(\w+)\s+(.+)", text)
            for name, value in pairs:
                variables[name] = value.strip("\"'")[:_MAX_VALUE]
        elif instruction == "FROM":
            image = next((word for word in text.split() if not word.startswith("--")), "")
            _add_image(source, image.strip("\"'").lower(), origin)
        elif instruction == "RUN":
            if text.startswith("["):  # The form that lists the words as JSON.
                text = re.sub(r'"\s*,\s*"', '" "', text.strip("[] "))
            source.found[ITEMS] += from_command(text, origin)
            source.ties += ties_of_command(text, origin, variables)


def _instructions(text: str) -> Iterator[tuple[int, str, str]]:
    """Yield each instruction's first line number, its keyword and the rest of it."""
    pending: list[str] = []
    start = 0
    for number, line in enumerate(text.split("\n"), 1):
        line = line.strip()
        if not line or line.startswith("#"):
            continue
        if not pending:
            start = number
        pending.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            word, *rest = " ".join(pending).split(maxsplit=1)
            yield start, word.upper(), "".join(rest)
            pending = []


def _with_variables(text: str, variables: dict[str, str]) -> str:
    """Fill in the variables that have a value or a default."""

    def value(match: re.Match[str]) -> str:
        name = match["braced"] or match["bare"]
        return variables.get(name) or match["default"] or match[0]

    pattern = r"\$(?:\{(?P<braced>\w+)(?::?-(?P<default>[^}$]*))?\}|(?P<bare>\w+))"
    return re.sub(pattern, value, text, count=200)


def _add_image(source: Source, image: str, origin: str) -> None:
    name, _, tag = image.partition("@")[0].rpartition("/")[2].partition(":")
    if name == "python" and (version := re.match(r"\d\.\d+", tag)):
        source.allow_python(version[0], origin)
    if not _TENSORFLOW_IMAGE.fullmatch(name):
        return
    source.add(f"tensorflow{_release(name, tag)}", origin)
    if python := re.search(r"(?:py|python-?)3\.?(\d+)", f"{name}:{tag}"):
        source.allow_python(f"3.{python[1]}", origin)


def _release(name: str, tag: str) -> str:
    if google := re.match(r"tf2?-[cg]pu\.(\d)-(\d+)", name):
        return series(f"{google[1]}.{google[2]}")
    # NVIDIA's tags start with a year and a month, and give only the major version, as in -tf2.
    found = re.search(r"(?:^|tf-?|tensorflow-)([12]\.\d+(?:\.\d+)?(?:rc\d)?)", tag)
    found = found or re.search(r"-tf([12])\b", tag)
    return series(found[1]) if found else ""


class _Mention(NamedTuple):
    """A README's statement about one package's version."""

    specifier: str
    origin: str


def read_readme(source: Source) -> None:
    """Take the versions that a README states. Prose never adds a package: they are constraints."""
    source.is_hint = True
    in_prose: dict[str, list[_Mention]] = defaultdict(list)
    in_commands: dict[str, list[_Mention]] = defaultdict(list)
    for number, line in enumerate(source.text.split("\n"), 1):
        line = line[:_MAX_LINE]
        origin = source.at(number)
        for command in line.split("`"):
            # A README's advice on pip's settings is for some readers only, so none is kept.
            ties = ties_of_command(command, origin, {})
            # It also offers a vendor's builds for several GPUs, of which none need be this one.
            source.ties += [tie for tie in ties if not is_vendors(tie.index)]
            for item in from_command(command, origin):
                if not item.is_direct and item.specifier:
                    name = "tensorflow" if item.name in releases.DISTRIBUTIONS else item.name
                    in_commands[name].append(_Mention(item.specifier, origin))
        for name, specifier in _statements(line):
            in_prose[name].append(_Mention(specifier, origin))

    # Where a command gives a package's version, the prose about it is ignored.
    for name, mentions in {**in_prose, **in_commands}.items():
        agreed = _agreed([mention.specifier for mention in mentions])
        if not agreed:
            continue
        if name == "python":
            source.allow_python(agreed, mentions[0].origin)
        else:
            source.add(name + agreed, mentions[0].origin, CONSTRAINTS)


def _statements(line: str) -> Iterator[tuple[str, str]]:
    """Yield the name and specifier of each version that a line of prose or a badge states."""
    line = _BADGE.sub(lambda badge: f" {badge[1]} {unquote(badge[2]).replace('|', '/')} ", line)
    line = re.sub(r"\]\([^\s)]*\)|https?:\S*|[*`\[\]]", "", line)  # Links and markup.
    for written, meant in _SPELLINGS.items():
        line = line.replace(written, meant)
    for sentence in re.split(r"[.;!] ", line):
        if _DOUBT.search(sentence):
            continue
        for statement in _STATEMENT.finditer(sentence):
            name = statement["name"].lower()
            if name == "tf":
                name = "tensorflow"
            if name == "tensorflow" and statement["version"].startswith("3"):
                continue  # There is no TensorFlow 3.
            yield name, _specifier(statement)


def _specifier(statement: re.Match[str]) -> str:
    version = re.sub(r"(?i)\.x.*", "", statement["version"])
    last = re.sub(r"(?i)\.x.*", "", statement["last"] or "")
    sign = statement["sign"] or ""
    if statement["open"]:
        return f">={version}"
    if statement["below"]:
        return f">={version},{statement['below']}{last}"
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


def _agreed(specifiers: list[str]) -> str | None:
    """Return one range for all statements about a package, or None if they are at odds."""
    distinct = without_repeats(specifiers)
    if len(distinct) == 1:
        return distinct[0]
    exact = []
    for specifier in distinct:
        if re.fullmatch(r"==[\d.]+\*?", specifier):
            exact.append(specifier.removeprefix("==").removesuffix(".*"))
    versions = []
    for version in exact:
        # "TensorFlow 2" adds nothing to "TensorFlow 2.3".
        if not any(other.startswith(f"{version}.") for other in exact):
            versions.append(version)
    majors = {version_tuple(version)[0] for version in versions}
    if len(majors) != 1:
        return None
    return series(versions[0]) if len(versions) == 1 else _covering(versions)

"""Files that tell what the author used: a Dockerfile, a README, CI and `.python-version`.

In a hint, `items` are what install commands and CI matrices say, and `constraints` are prose.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from tfrecipes.model import Requirement, version_tuple
from tfrecipes.model.requirements import logical_lines
from tfrecipes.projects.readers.conda import add_conda
from tfrecipes.projects.readers.pip import from_command, ties_of_command
from tfrecipes.projects.readers.source import Source, without_repeats
from tfrecipes.projects.readers.versions import from_poetry, series
from tfrecipes.resolve.requirements import CONSTRAINTS, ITEMS, WrongLine, parse_requirement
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
    rf"(?:\s?(?:-|–|~|to|or|and|&|/|,)\s?(?P<below><=?)?\s?(?P<last>{_VERSION}))?"
    rf"(?P<more>(?:\s?(?:,?\s?(?:or|and|&)|/|,)\s?{_VERSION})*)"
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

_CODE_MARK = re.compile(r"`+|</?(?:code|pre)>")
#: A command ends at a comment, or where the sentence around it goes on.
_INSTALL = re.compile(
    r"\b(?:pip[\d.]*|conda|mamba)(?:\.exe)?\s+(?:-\S+\s+)*install\b.*?"
    r"(?=\s(?:#|\(|(?:and|or|to|then|for|if|in|on|with|from)\s)|[.,:]?\s*$|\.\s+[A-Z])"
)
#: Words beside a command that offer it to some readers only.
_OTHER_CASE = re.compile(
    r"(?i)\b(gpus?|cuda|rocm|mac(os)?|apple|m1|windows|jetson|raspberry|colab|if you|alternative\w*"
    r"|old(er)?|legacy|previous|(for|with) (tf|tensorflow|keras|python)[ -]?v?\d)\b"
)
_USUAL_CASE = re.compile(r"(?i)\b(cpu|(without|no) (a )?gpu)\b")

#: A key of a CI matrix, a variable or an image's name, with the value on its line.
_SETTING = re.compile(
    r"(?i)(?<![\w.$-])(?P<name>tensorflow|tf|python)(?:[-_]?ver(?:sion)?s?)?"
    r"(?::\s*|=(?!=))(?P<value>\[[^\]]*|[^\s,]*)"
)
_LISTED_VERSION = re.compile(r"(?<![\w.<>])(?<![<>!]=)[123]\.\d{1,2}(?:\.\d{1,2})?(?!\d)")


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


class _Install(NamedTuple):
    """A package in one of a README's commands."""

    line: Requirement
    is_for_another_case: bool


def read_readme(source: Source) -> None:
    """Take a README's install commands as items, and the versions in its prose as constraints."""
    source.is_hint = True
    stated: dict[str, list[tuple[str, str]]] = defaultdict(list)
    installs: dict[str, list[_Install]] = defaultdict(list)
    lead_in = ""  # The last words before a command, which may say whom it is for.
    for number, line in _joined_lines(source.text):
        origin = source.at(number)
        prose = ""
        has_command = False
        parts = _CODE_MARK.split(line)
        for index, part in enumerate(parts):
            # A README's advice on pip's settings is for some readers only, so none is kept.
            ties = ties_of_command(part, origin, {})
            # It also offers a vendor's builds for several GPUs, of which none need be this one.
            source.ties += [tie for tie in ties if not is_vendors(tie.index)]
            words = _INSTALL.sub(" ", part)
            prose += words
            commands = _INSTALL.findall(part)
            if not commands:
                is_fence = line.lstrip().startswith("```")
                is_last_remark = has_command and index == len(parts) - 1
                if re.search("[A-Za-z]", part) and not (is_fence or is_last_remark):
                    lead_in = part
                continue
            has_command = True
            closing = parts[-1] if index == len(parts) - 2 else ""
            is_other = _is_for_another_case(words + closing, lead_in)
            for command in commands:
                for item in _installed_by(source, command, origin):
                    installs[_key(item)].append(_Install(item, is_other))
        if has_command and re.search("[A-Za-z]", parts[0]) and not _INSTALL.search(parts[0]):
            lead_in = ""  # It was about this line's command alone.
        for name, specifier in _statements(prose):
            stated[name].append((specifier, origin))

    for name, offers in installs.items():
        lines = [offer.line for offer in offers if not offer.is_for_another_case]
        # Commands for other cases give the version only where nothing else speaks of it.
        if not lines and name not in stated:
            lines = [offer.line for offer in offers]
        versions = [line.specifier for line in lines if line.specifier]
        _add_item(source, lines or [offers[0].line], _agreed(versions))
    for name, mentions in stated.items():
        agreed = _agreed([specifier for specifier, _ in mentions])
        _, origin = mentions[0]
        if agreed and name == "python":
            source.allow_python(agreed, origin)
        elif agreed:
            source.add(name + agreed, origin, CONSTRAINTS)


def _joined_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line's number and text, with its continuations and its comment."""
    pending: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = line[:_MAX_LINE].rstrip()
        pending.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            yield number - len(pending) + 1, " ".join(pending)[:_MAX_LINE]
            pending = []


def _is_for_another_case(beside: str, before: str) -> bool:
    """Judge by the words on a command's own line, or else by those that lead to it."""
    for words in (beside, before):
        if _USUAL_CASE.search(words):
            return False
        if _OTHER_CASE.search(words):
            return True
    return False


def _installed_by(source: Source, command: str, origin: str) -> list[Requirement]:
    """Return the packages that a shell line installs with pip or conda."""
    lines = list(from_command(command, origin))
    for arguments in re.findall(r"\b(?:conda|mamba) +install +([^&|;]*)", command):
        channel = re.search(r"(?:^|\s)(?:-c|--channel)[ =]+(\S+)", arguments)
        prefix = f"{channel[1]}::" if channel else ""
        arguments = re.sub(r"(?:^|\s)(-[cnp]|--(channel|name|prefix|file))[ =]+\S+", "", arguments)
        # What conda's reader leaves out or refuses is not worth a message in a hint.
        scratch = Source(source.path, "", source.root)
        for word in re.sub("[\"']", "", arguments).split():
            if word[0].isalpha() and "$" not in word:
                add_conda(scratch, prefix + word, origin)
        lines += scratch.lines(ITEMS)
    # A TensorFlow wheel's URL is for one platform and one Python.
    return [line for line in lines if not (line.is_direct and _key(line) == "tensorflow")]


def _key(line: Requirement) -> str:
    """Return what the lines about one package have in common."""
    return "tensorflow" if line.name in releases.DISTRIBUTIONS else line.name or line.text


def _add_item(source: Source, lines: list[Requirement], specifier: str | None) -> None:
    """Add one item for all the lines about a package. Without a specifier, it is the bare name."""
    from_index = [line for line in lines if not line.is_direct]
    if not from_index:
        source.found[ITEMS].append(lines[0])
        return
    first = next((line for line in from_index if line.specifier), from_index[0])
    name = _key(first)
    extras = re.match(r"[\w.-]+(\[.*?\])", first.text)
    if extras and name != "tensorflow":
        name += extras[1]
    with suppress(WrongLine):
        source.found[ITEMS].append(
            parse_requirement(name + (specifier or ""), Path(), first.origin)
        )


def read_ci(source: Source) -> None:
    """Take the install commands of a CI file or a script, and the versions that it runs on."""
    source.is_hint = True
    # GitHub's expressions hold spaces, which would split them into several packages.
    text = re.sub(r"\$\{\{[^{}\n]*\}\}", "$VALUE", source.text)
    lines = [(number, line[:_MAX_LINE]) for number, line in logical_lines(text)]
    is_tox = source.path.name.lower() == "tox.ini"
    installs: dict[str, list[Requirement]] = defaultdict(list)
    settings: dict[str, str] = {}
    for number, line in [*lines, *(_tox_commands(text) if is_tox else ())]:
        origin = source.at(number)
        command = re.sub(r"""^(?:- +)?(?:\w+: +)?(["'])(.*)\1$""", r"\2", line)  # YAML's quotes.
        # CI's own indexes may be closed to the user, and a namesake must not stand in for them.
        tied = {tie.name for tie in ties_of_command(command, origin, settings)}
        for item in _installed_by(source, command, origin):
            if item.name not in tied:
                installs[_key(item)].append(item)

    pythons = []
    # Terraform's workflows have a TF_VERSION too.
    is_terraform = "terraform" in text.lower()
    for number, name, version in _matrix(lines):
        if name == "python":
            pythons.append(".".join(version.split(".")[:2]))
        elif not (version.startswith("3") or (name == "tf" and is_terraform)):
            tested = Requirement.of(f"tensorflow{series(version)}", origin=source.at(number))
            installs["tensorflow"].append(tested)
    if is_tox:
        pythons += [f"3.{minor}" for minor in re.findall(r"\bpy3(\d{1,2})\b", text)]
    if pythons:
        pythons = without_repeats(pythons)
        allowed = _covering(pythons) if len(pythons) > 1 else pythons[0]
        source.allow_python(allowed, source.shown(source.path))

    for name, items in installs.items():
        versions = without_repeats(item.specifier for item in items if item.specifier)
        if name == "tensorflow" and len(versions) > 1:
            # Each of them is tested, so they are not at odds, even across major versions.
            _add_item(source, items, from_poetry(" || ".join(versions)))
        else:
            _add_item(source, items, _agreed(versions))


def _tox_commands(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line of tox's `deps` as the command that installs it."""
    in_deps = False
    for number, line in enumerate(text.split("\n"), 1):
        line = line[:_MAX_LINE].partition(" #")[0]
        if line[:1].strip() and not line.startswith(("#", ";")):
            key, _, line = line.partition("=")
            in_deps = key.strip() == "deps"
        # A line may start with the environments that it is for, as in `tf215: tensorflow`.
        line = re.sub(r"^[\w{},!.-]+:(?!//)", "", line.strip())
        if in_deps and line and not line.startswith(("#", ";")):
            yield number, f"pip install {line.partition(';')[0]}"


def _matrix(lines: list[tuple[int, str]]) -> Iterator[tuple[int, str, str]]:
    """Yield the line number, the name and the version of each TensorFlow or Python that is set."""
    open_list = ""  # The name whose values follow, one a line.
    for number, line in lines:
        values = []
        if open_list and re.fullmatch(r"- +\S+", line):
            values.append((open_list, line))
        else:
            open_list = ""
            for setting in _SETTING.finditer(line):
                values.append((setting["name"].lower(), setting["value"]))
                if not setting["value"]:
                    open_list = setting["name"].lower()
        for name, value in values:
            for version in _LISTED_VERSION.findall(value):
                yield number, name, version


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
        more = re.findall(r"\d+(?:\.\d+)*", statement["more"])
        return _covering([version, last, *more])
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

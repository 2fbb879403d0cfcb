"""Requirements: one line, a file of them, and the syntax of both."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

#: A project's name and extras. Then come its versions, a URL, a marker, or nothing.
_START = re.compile(r"[A-Za-z0-9][\w.-]*\s*(?:\[[^]]*\])?\s*(?:\(?([=<>~!][^;)]*)|@|;|$)")


@dataclass(frozen=True)
class Requirement:
    """One requirement: a line of a user's file, an entry of a lock, or a bound of a release."""

    #: The project's normalised name; empty for a path or URL that does not give one.
    name: str
    #: The requirement as pip reads it, without hashes or comments.
    text: str
    #: `file:line`, for messages.
    origin: str = ""
    #: A note for the user, if the line is not used as it was written.
    note: str = field(default="", compare=False)
    #: Why a recipe or the release table asks for it.
    reason: str = ""
    #: The kind of `Problem` that follows if it is not met.
    kind: str = ""
    #: The `--hash` options that follow it in a lock.
    hash_options: str = ""

    @classmethod
    def of(cls, line: str, *, origin: str = "", reason: str = "", kind: str = "") -> Requirement:
        """Return the requirement on a line that is known to be well formed, such as a lock's."""
        text, flag, hashes = line.partition("--hash")
        text = text.strip()
        name = project_name(text) if _START.match(text) else ""
        return cls(name, text, origin, reason=reason, kind=kind, hash_options=flag + hashes)

    @property
    def line(self) -> str:
        """The requirement with its hashes."""
        return f"{self.text} {self.hash_options}".strip()

    @property
    def specifier(self) -> str:
        """The versions that it allows, such as `>=2.4,<2.6`; empty if it allows all."""
        match = _START.match(self.text)
        if match is None or match[1] is None:
            return ""
        return match[1].strip()

    @property
    def version(self) -> str:
        """The version that it pins with `==`; empty if it pins none."""
        match = re.fullmatch(r"===?\s*([^\s*,]+)(\s+--.*)?", self.specifier)
        return match[1] if match else ""

    @property
    def marker(self) -> str:
        return self.text.partition(";")[2].strip()

    @property
    def hashes(self) -> tuple[str, ...]:
        return tuple(re.findall(r"--hash[= ]sha256:(\w+)", self.hash_options))

    @property
    def is_direct(self) -> bool:
        """Whether it names a file, a folder or a URL, which no index package may replace."""
        return bool(re.match(r"[^;]*(@|://)", self.text))

    def clashes_with(self, other: Requirement) -> bool:
        """Return whether both name the same project, and no version suits both."""
        if self.name != other.name:
            return False
        from packaging.specifiers import SpecifierSet  # Slow to import.

        both = SpecifierSet(self.specifier) & SpecifierSet(other.specifier)
        return both.is_unsatisfiable()


#: The version of the format of our locks.
FORMAT = 1


@dataclass(frozen=True)
class Header:
    """The `# name: value` lines that start a lock."""

    python: str
    platform: str
    #: A digest of what the lock was resolved from.
    inputs: str = ""

    def text(self) -> str:
        return (
            "# A lock made by tfrecipes. Plain pip installs it: pip install -r FILE\n"
            f"# format: {FORMAT}\n# python: {self.python}\n# platform: {self.platform}\n"
            f"# inputs: {self.inputs}\n"
        )


@dataclass(frozen=True)
class Tie:
    """A package that must come from one place. A namesake elsewhere is somebody else's."""

    #: The normalised name, in which `*` stands for any text.
    name: str
    #: The URL of its index, with a variable in place of any login. Empty with a `refusal`.
    index: str
    #: `file:line`, for messages.
    origin: str
    #: Its place, if that cannot be used, to follow "from": `a path outside the project`.
    refusal: str = ""
    #: The index is one of several, so this binds only if it lists a version that is allowed.
    if_listed: bool = False
    #: The index is also the first place to look for what the package depends on.
    with_dependencies: bool = False


@dataclass(frozen=True)
class Requirements:
    """A user's requirements file. The command line reads it, so that planning needs no I/O."""

    path: str
    items: tuple[Requirement, ...]
    #: Lines of the files that it names with `-c`.
    constraints: tuple[Requirement, ...] = ()
    #: Index options that the file sets, as arguments: `("--find-links", "/wheels")`.
    options: tuple[str, ...] = ()
    #: The weightiest first.
    ties: tuple[Tie, ...] = ()
    #: What the file is for, if it is a lock of ours.
    header: Header | None = None
    #: The Pythons that the file allows, as a specifier. Only formats richer than pip's say.
    python: str = ""
    #: The lines of such a format that pip cannot use, each as its reason and its text.
    left_out: tuple[tuple[str, str], ...] = ()

    def allows(self, python: str) -> bool:
        """Return whether the file allows some patch release of this `X.Y`."""
        from packaging.specifiers import SpecifierSet  # Slow to import.

        return any(SpecifierSet(self.python).filter((python, f"{python}.99")))


def project_name(requirement: str) -> str:
    """Return the normalised name that a requirement starts with."""
    name = re.split(r"[^\w.-]", requirement, maxsplit=1)[0]
    return re.sub(r"[-_.]+", "-", name).lower()


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line's number and text, with its continuations and without comments."""
    pending: list[str] = []
    text = re.sub(r"\x1b\[[\d;]*[mK]", "", text)  # `pip freeze | grep` adds colours.
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = re.split(r"(?:^|\s)#", line, maxsplit=1)[0].rstrip()
        pending.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            whole = "".join(pending).strip()
            if whole:
                yield number - len(pending) + 1, whole
            pending = []


def entries(text: str) -> list[Requirement]:
    """Return every requirement in the text, leaving out options such as `--index-url`."""
    found = []
    for _, line in logical_lines(text):
        is_option = line.startswith("-") and not line.startswith(("-e ", "--editable"))
        if not is_option:
            found.append(Requirement.of(line))
    return found


def blocks(lock: str) -> list[str]:
    """Split a lock into its entries as written, each with its indented hashes and comments."""
    return re.findall(r"(?m)^(?:.+\n?|\n)(?:[ \t].*\n?)*", lock)


def without(names: Collection[str], lock: str) -> str:
    """Return a lock's text without the entries of these projects."""
    return "".join(block for block in blocks(lock) if project_name(block) not in names)

"""What goes into an environment: locks, their bounds, and the user's own requirements."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum

from tfrecipes.model.problems import BadInput
from tfrecipes.model.refs import Ref


class Evidence(str, Enum):
    """How far a recipe or a lock has been proven."""

    #: The real thing ran and trained a model.
    RAN = "ran"
    #: The lock is proven complete for its platform, and passed the audit where one applies.
    RESOLVED = "resolved"
    #: Steps ran with the real tools on a miniature input.
    REHEARSED = "rehearsed"
    #: Only the plan is tested.
    PLANNED = "planned"


@dataclass(frozen=True)
class Bound:
    """One requirement, and why it is there."""

    requirement: str
    reason: str


@dataclass(frozen=True)
class Lock:
    """The hashed pins in `constraints/<recipe>/<row>.txt`.

    `lock` writes `<row>.in` from `bounds`; with no bounds, that file is written by hand. A lock
    that has bounds and is not shipped is resolved when a plan needs it.
    """

    recipe: str
    #: What tells this lock from the recipe's others, such as `tf2.4.1`.
    label: str
    #: `X.Y`.
    python: str
    #: `linux-x86_64`, `linux-arm64`, `windows-x86_64`, or the oldest macOS and the CPU:
    #: `macos12-arm64`.
    platform: str
    bounds: tuple[Bound, ...] = ()
    #: Packages that have no wheel for the platform. All others must have one.
    from_source: tuple[str, ...] = ()
    evidence: Evidence = Evidence.PLANNED

    @property
    def row(self) -> str:
        return f"{self.label}-py{self.python}-{self.platform}"

    @property
    def file(self) -> Ref:
        """The reference that stands for the lock's path in a printed plan."""
        return Ref(f"lock {self.recipe}/{self.row}")


@dataclass(frozen=True)
class Requirement:
    """One line of a user's requirements file."""

    #: The project's normalised name; empty for a path or URL that does not give one.
    name: str
    #: The requirement as pip reads it, without hashes or comments.
    text: str
    #: `file:line`, for messages.
    origin: str
    #: A note for the user, if the line is not used as it was written.
    note: str = field(default="", repr=False, compare=False)

    @property
    def is_direct(self) -> bool:
        """Whether it names a file, a folder or a URL, which no index package may replace."""
        return bool(re.match(r"[^;]*(@|://)", self.text))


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
class LockedRequirements(Requirements):
    """A requirements file that starts with a lock's header."""

    header: Header = Header("", "")


def read_header(text: str, origin: str = "The lock") -> Header | None:
    lines = re.findall(r"(?m)^[ \t]*#[ \t]*(\w+):[ \t]*(\S+)[ \t]*$", text[:2000])
    fields = {name.lower(): value.lower() for name, value in reversed(lines)}
    if not fields.keys() >= {"format", "python", "platform"}:
        return None
    if fields["format"] != str(FORMAT):
        raise BadInput(f"{origin} has format {fields['format']}.", "Upgrade tfrecipes.")
    return Header(fields["python"], fields["platform"], fields.get("inputs", ""))


def bounds_text(bounds: Iterable[Bound], fields: Mapping[str, str] | None = None) -> str:
    """Format requirements with the reason beside each, after any `# name: value` lines."""
    lines = [f"# {name}: {value}" for name, value in (fields or {}).items()]
    lines += [f"{bound.requirement}  # {bound.reason}" for bound in bounds]
    return "".join(f"{line}\n" for line in lines)

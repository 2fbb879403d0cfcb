"""A lock: the hashed pins that go into an environment, and the header that says what for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum

from tfrecipes.model.problems import BadInput
from tfrecipes.model.refs import Ref
from tfrecipes.model.requirements import FORMAT, Header, Requirement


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
    bounds: tuple[Requirement, ...] = ()
    #: Packages that have no wheel for the platform. All others must have one.
    from_source: tuple[str, ...] = ()
    evidence: Evidence = Evidence.PLANNED

    @property
    def row(self) -> str:
        """The lock's file name, without its suffix."""
        return f"{self.label}-py{self.python}-{self.platform}"

    @property
    def file(self) -> Ref:
        """The reference that stands for the lock's path in a printed plan."""
        return Ref(f"lock {self.recipe}/{self.row}")


def read_header(text: str, origin: str = "The lock") -> Header | None:
    """Return the header at the start of a lock of ours, or None for any other file."""
    lines = re.findall(r"(?m)^[ \t]*#[ \t]*(\w+):[ \t]*(\S+)[ \t]*$", text[:2000])
    fields: dict[str, str] = {}
    for name, value in lines:
        fields.setdefault(name.lower(), value.lower())  # The first line of a name counts.
    if not fields.keys() >= {"format", "python", "platform"}:
        return None
    if fields["format"] != str(FORMAT):
        raise BadInput(f"{origin} has format {fields['format']}.", "Upgrade tfrecipes.")
    return Header(fields["python"], fields["platform"], fields.get("inputs", ""))


def bounds_text(bounds: Iterable[Requirement], fields: Mapping[str, str] | None = None) -> str:
    """Format requirements with the reason beside each, after any `# name: value` lines."""
    lines = [f"# {name}: {value}" for name, value in (fields or {}).items()]
    lines += [f"{bound.text}  # {bound.reason}" for bound in bounds]
    return "".join(f"{line}\n" for line in lines)

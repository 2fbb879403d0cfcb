"""The text of a lock: a header that says what it is for, then hashed pins."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tfrecipes.model import BadInput, Bound, Requirements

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

"""The syntax of a requirements file: its lines, and the parts of each line."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

_START = re.compile(r"[A-Za-z0-9][\w.-]*\s*(?:\[[^]]*\])?\s*(?:\(?([=<>~!][^;)]*)|@)")


@dataclass(frozen=True)
class Entry:
    """One requirement, on one line and without its comment."""

    line: str

    @property
    def requirement(self) -> str:
        """Return the line without its hashes."""
        return self.line.partition("--hash")[0].strip()

    @property
    def name(self) -> str:
        """Return the project's normalised name.

        It is empty unless a version or a URL follows it.
        """
        return project_name(self.line) if _START.match(self.line) else ""

    @property
    def specifier(self) -> str:
        """Return the versions that the line allows, such as `>=2.4,<2.6`; empty if all."""
        match = _START.match(self.requirement)
        return (match[1] or "").strip() if match else ""

    @property
    def version(self) -> str:
        """Return the version that the line pins with `==`, if it pins one."""
        match = re.fullmatch(r"===?\s*([^\s*,]+)(\s+--.*)?", self.specifier)
        return match[1] if match else ""

    @property
    def marker(self) -> str:
        return self.requirement.partition(";")[2].strip()

    @property
    def hashes(self) -> tuple[str, ...]:
        return tuple(re.findall(r"--hash[= ]sha256:(\w+)", self.line))


def project_name(requirement: str) -> str:
    """Return the normalised name that a requirement starts with."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement, maxsplit=1)[0]).lower()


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


def entries(text: str) -> list[Entry]:
    """Return every requirement in the text, leaving out options such as `--index-url`."""
    lines = (line for _, line in logical_lines(text))
    return [Entry(x) for x in lines if not x.startswith("-") or x.startswith(("-e ", "--editable"))]


def blocks(lock: str) -> list[str]:
    """Split a lock into its entries as written, each with its indented hashes and comments."""
    return re.findall(r"(?m)^(?:.+\n?|\n)(?:[ \t].*\n?)*", lock)


def without(names: Collection[str], lock: str) -> str:
    """Return a lock's text without the entries of these projects."""
    return "".join(block for block in blocks(lock) if project_name(block) not in names)

"""The action that builds a wheel from source."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tfrecipes.model.actions import Action
from tfrecipes.model.refs import Ref, Text, Values

#: Only the one source is fetched. pip's cache is off because it ignores compilers and variables.
PIP_WHEEL = ("-m", "pip", "wheel", "-v", "--no-deps", "--no-build-isolation", "--no-cache-dir")


@dataclass(frozen=True)
class BuildWheel(Action):
    """Build a wheel, prove it, and keep it in a cache keyed by its inputs and the compiler."""

    project: str
    version: str
    #: The hash of the source distribution on the user's package index. Not used with `folder`.
    sha256: str
    #: A virtualenv that holds its build dependencies.
    tools: Text
    #: Python code that imports it and raises unless it works. It runs on a cached wheel too.
    proof: str
    #: Receives the wheel's path.
    saves: Ref
    #: Variables on top of the user's, whose own `CFLAGS` and `LDFLAGS` are kept after these.
    env: Mapping[str, Text] = field(default_factory=dict)
    #: Variables that change how fast the wheel is built, but not its content.
    pace: Mapping[str, str] = field(default_factory=dict)
    #: Wheels that it needs, both to build and to import.
    against: tuple[Text, ...] = ()
    #: Files whose content it depends on, such as a library that it links to.
    inputs: tuple[Text, ...] = ()
    #: A project folder to build instead of a source distribution. It is not changed.
    folder: Text | None = None

    @property
    def pin(self) -> str:
        return f"{self.project}=={self.version}"

    def describe(self, values: Values) -> list[str]:
        source: tuple[Text, ...] = (self.folder or "",)
        checked = ""
        if self.folder is None:
            source, checked = ("--no-binary", ":all:", self.pin), f"sha256 {self.sha256}; "
        argv = (f"{values.text(self.tools)}/bin/python", *PIP_WHEEL, *source)
        command = values.command(argv, {**self.env, **self.pace})
        return [
            f"{command}  # {checked}gives <{self.saves.name}>",
            f"prove <{self.saves.name}>: {self.proof}",
        ]

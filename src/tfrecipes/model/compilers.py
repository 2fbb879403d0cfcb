"""Actions that ask the real compiler which flags it accepts, and what its version is.

They save flags, one a line. Bazel's `--copt=<saved flags>` is repeated for each, or left out if
there are none, and so are `--linkopt` and their `host_` forms.
"""

from __future__ import annotations

from dataclasses import dataclass

from tfrecipes.model.actions import Action
from tfrecipes.model.refs import Ref, Text, Values, join


@dataclass(frozen=True)
class ChooseFlag(Action):
    """Try a flag on the real compiler, by building a small shared library with it."""

    #: The command that starts the compiler.
    compiler: tuple[Text, ...]
    flag: str
    #: Receives `flag` if the compiler accepts it, or else nothing.
    saves: Ref

    def describe(self, values: Values) -> list[str]:
        compiler = values.command(self.compiler)
        return [f"use {self.flag} if {compiler} accepts it  # gives <{self.saves.name}>"]


@dataclass(frozen=True)
class UseOldCxx(Action):
    """Make a new clang read C++ as an old one did: with an old libc++'s headers, and some flags.

    The headers stay in `into`. An overlay, which is clang's virtual file system, shows them at
    `shown_at`, where nothing is written.
    """

    #: The command that starts the compiler.
    compiler: tuple[Text, ...]
    #: The last major version of clang that needs none of this.
    up_to: int
    #: The archive with `include/c++/v1`, as its path in conda-forge.
    package: str
    sha256: str
    #: The `_LIBCPP_VERSION` of those headers, by which a test file proves that they are in use.
    version: int
    into: Text
    shown_at: str
    #: The other flags: those that every such clang takes, and those to use only if it does.
    flags: tuple[str, ...]
    probed: tuple[str, ...]
    #: Whether files are compiled on other machines, which need a copy of `into`.
    remote: bool
    #: Receives all the flags, or nothing for an old clang.
    saves: Ref

    @property
    def overlay(self) -> Text:
        return join(self.into, "/overlay.json")

    @property
    def all_flags(self) -> tuple[Text, ...]:
        """The flags that need no probe."""
        headers = f"-stdlib++-isystem{self.shown_at}"
        return (*self.flags, headers, join("-ivfsoverlay", self.overlay))

    def describe(self, values: Values) -> list[str]:
        into = values.text(self.into)
        lines = [
            f"if {values.command(self.compiler)} is newer than clang {self.up_to}:"
            f"  # gives <{self.saves.name}>",
            f"  unpack conda-forge's {self.package} (sha256 {self.sha256}) in {into}",
            f"  write {values.text(self.overlay)}, which shows its headers at {self.shown_at}",
            f"  use {values.command(self.all_flags)}",
        ]
        for flag in self.probed:
            lines.append(f"  use {flag} if it accepts that")
        if self.remote:
            lines.append(f"  say: each remote worker needs a copy of {into}")
        return lines


@dataclass(frozen=True)
class JudgeClang(Action):
    """Tell the user how well this version of Apple's compiler suits the TensorFlow release."""

    compiler: Text
    #: The last major version to which `known` applies. Later ones get `newer`.
    up_to: int
    #: Each of these completes a sentence that starts with "This Xcode".
    known: str
    newer: str

    def describe(self, values: Values) -> list[str]:
        return [
            f"say, up to Apple clang {self.up_to}: This Xcode {self.known}.",
            f"say, with a later one: This Xcode {self.newer}.",
        ]

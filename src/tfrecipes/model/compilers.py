"""What only the real compiler can answer: which flags it knows, and how new it is."""

from __future__ import annotations

from dataclasses import dataclass

from tfrecipes.model.actions import Action
from tfrecipes.model.refs import Ref, Text, Values


@dataclass(frozen=True)
class ChooseFlag(Action):
    """Try a flag on the real compiler, by building a small shared library with it."""

    #: The command that starts the compiler.
    compiler: tuple[Text, ...]
    flag: str
    #: A flag that changes nothing, to take its place on a command line.
    otherwise: str
    #: Takes one of the two.
    saves: Ref

    def describe(self, values: Values) -> list[str]:
        return [
            f"use {self.flag} if {values.command(self.compiler)} accepts it, or else "
            f"{self.otherwise}  # gives <{self.saves.name}>"
        ]


@dataclass(frozen=True)
class JudgeClang(Action):
    """Tell the user how the version of Apple's compiler stands to the release."""

    compiler: Text
    #: The last major version of which `known` is said.
    up_to: int
    #: Each follows "This Xcode".
    known: str
    newer: str

    def describe(self, values: Values) -> list[str]:
        return [
            f"say, up to Apple clang {self.up_to}: This Xcode {self.known}.",
            f"say, with a later one: This Xcode {self.newer}.",
        ]

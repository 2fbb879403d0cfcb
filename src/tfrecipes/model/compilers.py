"""Actions that ask the real compiler which flags it accepts, and what its version is."""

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
    #: Receives `flag` if the compiler accepts it, or else `otherwise`.
    saves: Ref

    def describe(self, values: Values) -> list[str]:
        return [
            f"use {self.flag} if {values.command(self.compiler)} accepts it, or else "
            f"{self.otherwise}  # gives <{self.saves.name}>"
        ]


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

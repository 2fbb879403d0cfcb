"""The actions of a TensorFlow build: check, patch, configure, fetch, compile and package.

`knowledge/bazel/` puts them in a plan, and `engine/bazel/` runs them. They stand here in the order
in which a build uses them.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from tfrecipes.model.actions import Action, Check
from tfrecipes.model.refs import CACHE, WORK, Ref, Text, Values, join

SETUP_PY = "tensorflow/tools/pip_package/setup.py"
#: Up to 2.16, Bazel builds this script, and the script makes the wheel.
PACKAGER = "bazel-bin/tensorflow/tools/pip_package/build_pip_package"
TARGET = "//tensorflow/tools/pip_package:build_pip_package"
#: From 2.17 on, Bazel makes the wheel itself, in this folder.
WHEEL_TARGET = "//tensorflow/tools/pip_package:wheel"
WHEEL_HOUSE = "bazel-bin/tensorflow/tools/pip_package/wheel_house"
#: This `--config` is passed only to a tree that defines it.
OPTIONAL_CONFIG = "clang_local"
#: The package that `Canary` writes in the tree, and its one target.
CANARY_PACKAGE = "tfrecipes_canary"
CANARY_TARGET = f"//{CANARY_PACKAGE}:canary"
#: The file that `configure` writes.
BAZELRC = ".tf_configure.bazelrc"
#: The variable that carries the toolchain's hash into the key of every Bazel action.
TOOLCHAIN_VARIABLE = "TFRECIPES_TOOLCHAIN"
#: Bazel's downloads and compiled files, which all builds share.
CACHES = CACHE / "bazel"
#: Bazel garbles a path that is not ASCII, so it reaches its caches and the mirror through links.
CACHES_LINK = WORK / "caches"
MIRROR_LINK = WORK / "mirror"


@dataclass(frozen=True)
class Workspace:
    """The folders, tools and variables of one build.

    Its `repr` is part of the keys of a build's stamps. To rename, add or reorder a field makes
    every build on disk configure and package again.
    """

    #: The patched source tree.
    tree: Text
    #: The interpreter that the build is for.
    python: Text
    #: Bazel and its startup options.
    bazel: tuple[Text, ...]
    #: Bazel's output root, which holds its output base `out`.
    outputs: Text
    #: The folder, first on `PATH`, where `configure` finds `bazel`.
    launchers: Text
    #: The variables of every command.
    env: Mapping[str, Text]
    #: Whether Bazel makes the wheel itself, and not a script that makes it.
    makes_wheel: bool = False

    @property
    def target(self) -> str:
        return WHEEL_TARGET if self.makes_wheel else TARGET


@dataclass(frozen=True)
class CheckRoom(Check):
    """Require disk space for a whole build, counting what an earlier run wrote in `outputs`."""

    outputs: Text
    gb: int

    def describe(self, values: Values) -> list[str]:
        return [f"require {self.gb} GB of disk, with what {values.text(self.outputs)} holds"]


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


@dataclass(frozen=True)
class CheckBazel(Check):
    """Refuse a folder that is not TensorFlow's source, or a Bazel outside that source's range."""

    source: Text
    #: Bazel's path, which is empty until Bazel is downloaded.
    bazel: Text
    #: The version to assume while there is no path.
    version: str = ""
    #: Why a Bazel above the range is acceptable. If empty, the upper bound is enforced.
    waiver: str = ""

    def describe(self, values: Values) -> list[str]:
        line = f"require a Bazel that {values.text(self.source)} accepts"
        return [f"{line}, or newer: {self.waiver}" if self.waiver else line]


@dataclass(frozen=True)
class Patch:
    """A unified diff."""

    file: Text
    #: To patch a dependency that the build fetches, name the tree's own patch for it. This diff is
    #: added to the end of that file, and so survives a refetch.
    appended_to: str = ""


@dataclass(frozen=True)
class PatchedTree(Action):
    """Make `into` a copy of the folder `source` with the patches applied.

    `source` is only read. The copy is made again when it, `source` or a patch has changed, so no
    patch is ever applied twice. A patch that is already applied in `source` is skipped.
    """

    source: Text
    into: Text
    patches: tuple[Patch, ...] = ()

    def describe(self, values: Values) -> list[str]:
        lines = [f"copy {values.text(self.source)} to {values.text(self.into)}"]
        for patch in self.patches:
            if patch.appended_to:
                lines.append(f"append {values.text(patch.file)} to {patch.appended_to}")
            else:
                lines.append(values.command(("git", "apply", patch.file), cwd=self.into))
        return lines


@dataclass(frozen=True)
class CopyHeaders(Action):
    """Copy the headers that a compiler's sysroot lacks into it, skipping any that do not exist."""

    into: Text
    #: The path of each file or folder to copy, keyed by its name in `into`.
    headers: Mapping[str, Text]

    def describe(self, values: Values) -> list[str]:
        return [
            f"copy {values.text(source)}, if there, to {values.text(self.into)}/{name}"
            for name, source in self.headers.items()
        ]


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
class CheckBuild(Check):
    """Report at once every problem that would stop the compile or break its wheel."""

    workspace: Workspace
    bazel: CheckBazel
    compiler: Text
    flags: tuple[str, ...]
    #: Receives a hash that identifies the compiler, Python and numpy, which Bazel does not watch.
    saves: Ref

    def describe(self, values: Values) -> list[str]:
        compiler = values.command((self.compiler, *self.flags))
        return [
            *self.bazel.describe(values),
            f"require that {compiler} links C++ with Python's and numpy's headers"
            f"  # gives <{self.saves.name}>",
            f"require numpy and the other packages as {SETUP_PY} asks",
        ]


@dataclass(frozen=True)
class Configure(Action):
    """Answer `configure` from variables, then verify that what it wrote agrees with them."""

    workspace: Workspace
    answers: Mapping[str, Text] = field(default_factory=dict)

    @property
    def argv(self) -> tuple[Text, ...]:
        return (self.workspace.python, "configure.py")

    def describe(self, values: Values) -> list[str]:
        env = {**self.workspace.env, **self.answers}
        return [
            values.command(self.argv, env, self.workspace.tree),
            f"verify {BAZELRC}, and take its CPU flags off the build's own tools",
        ]


@dataclass(frozen=True)
class BazelBuild(Action):
    """A run of `bazel build`. All runs in a plan use the same flags, so they share their work."""

    workspace: Workspace
    flags: tuple[Text, ...]
    #: The toolchain's hash, as `CheckBuild` saved it.
    toolchain: Ref

    #: Whether to go on past a failure, so that one run shows every error.
    keeps_going: ClassVar[bool] = True

    @property
    def goal(self) -> tuple[str, ...]:
        """The arguments that follow the flags."""
        return (self.workspace.target,)

    @property
    def argv(self) -> tuple[Text, ...]:
        words = [*self.workspace.bazel, "build"]
        if self.keeps_going:
            # It comes before the flags, so that a user's own --nokeep_going wins.
            words.append("--keep_going")
        return (*words, *self.flags, *self.goal)

    def describe(self, values: Values) -> list[str]:
        return [
            values.command(("ln", "-sfn", CACHES, CACHES_LINK)),
            values.command(self.argv, self.workspace.env, self.workspace.tree),
        ]


@dataclass(frozen=True)
class Fetch(BazelBuild):
    """Download everything that the compile needs.

    `bazel fetch` is not used: it takes none of the build's flags, and downloads for every platform.
    """

    #: With no network, every download would wait for its own timeout.
    keeps_going: ClassVar[bool] = False

    @property
    def goal(self) -> tuple[str, ...]:
        return ("--nobuild", self.workspace.target)


@dataclass(frozen=True)
class Canary(BazelBuild):
    """Compile those of these C or C++ libraries that the tree has, and link a small library."""

    labels: tuple[str, ...] = ()

    @property
    def goal(self) -> tuple[str, ...]:
        # Some of the libraries are visible only to the packages that use them.
        return ("--nocheck_visibility", CANARY_TARGET)

    def describe(self, values: Values) -> list[str]:
        path = f"{values.text(self.workspace.tree)}/{CANARY_PACKAGE}"
        uses = f", which depends on {' '.join(self.labels)}" if self.labels else ""
        return [f"write a small library in {path}{uses}", *super().describe(values)]


@dataclass(frozen=True)
class Compile(BazelBuild):
    """Build TensorFlow. It always runs, since Bazel knows best what is out of date."""


@dataclass(frozen=True)
class Package(Action):
    """Make the wheel in the folder `into`, unless it is there and Bazel's outputs are unchanged."""

    workspace: Workspace
    into: Text
    #: Receives the wheel's path.
    saves: Ref
    #: A folder of the user's that gets a copy.
    output: str = ""

    @property
    def argv(self) -> tuple[Text, Text]:
        """The command. It writes beside `into`, so a failure leaves the last wheel in place."""
        return (f"./{PACKAGER}", join(self.into, ".partial"))

    def describe(self, values: Values) -> list[str]:
        if self.workspace.makes_wheel:
            house = f"{values.text(self.workspace.tree)}/{WHEEL_HOUSE}"
            make = f"copy the wheel from {house} to {values.text(self.into)}"
        else:
            make = values.command(self.argv, self.workspace.env, self.workspace.tree)
        lines = [f"{make}  # gives <{self.saves.name}>"]
        if self.output:
            lines.append(values.command(("cp", self.saves, self.output)))
        return lines

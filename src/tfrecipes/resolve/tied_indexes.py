"""Keeping each tied name on its own index: when looking it up, resolving it and installing it."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from urllib.parse import unquote, urlsplit

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tfrecipes.model import Problem, Requirement, Requirements, Tie
from tfrecipes.model.targets import Target
from tfrecipes.resolve.index import Index, IndexUnreachable, Published, local_path
from tfrecipes.resolve.ties import INDEX_COMMENT, address, covers, private_extras, tie_of
from tfrecipes.system.credentials import expand, with_stand_ins
from tfrecipes.system.work_context import QUIET, WorkContext
from tfrecipes.tables import releases

#: The made-up project through which uv is told each name's index.
_HOLDER = "tfrecipes-ties"


class TiedIndex(Index):
    """The usual indexes, except that a tied name has only the versions of its own."""

    def __init__(
        self, options: Sequence[str], ties: Sequence[Tie], ctx: WorkContext = QUIET
    ) -> None:
        super().__init__(options, ctx)
        self._ties = ties
        self._private = {
            tie.index: _OneIndex(tie.index, tie.origin, ctx) for tie in ties if tie.index
        }

    def versions(self, name: str) -> tuple[Published, ...]:
        name = canonicalize_name(name)
        if tie := tie_of(name, self._ties):
            return self._private[tie.index].versions(name) if tie.index else ()
        usual = super().versions(name)
        if usual:
            return usual
        # What the usual indexes lack may be on one that a tie names `if_listed`.
        for tie in self._ties:
            if covers(tie, name) and (listed := self._private[tie.index].versions(name)):
                return listed
        return ()


class PrivateFirst(TiedIndex):
    """The versions to prefer: where a private index has a name, none of a namesake's."""

    def __init__(
        self, requirements: Requirements, shipped: Collection[str], ctx: WorkContext
    ) -> None:
        super().__init__(requirements.options, requirements.ties, ctx)
        self._shipped = shipped
        self._extras = [
            _OneIndex(url, requirements.path, ctx) for url in private_extras(requirements.options)
        ]

    def versions(self, name: str) -> tuple[Published, ...]:
        if name not in self._shipped and not tie_of(name, self._ties):
            for index in self._extras:
                if listed := index.versions(name):
                    return listed
        return super().versions(name)


class _OneIndex:
    """One index alone. `Index` would add those of the user's own settings."""

    def __init__(self, url: str, origin: str, ctx: WorkContext) -> None:
        self._origin = origin
        self._address = address(expand(url))
        self.is_folder = is_folder(url)
        flags = ("--no-index", "--find-links") if self.is_folder else ("--index",)
        self._index = Index((*flags, expand(url)), ctx)

    def versions(self, name: str) -> tuple[Published, ...]:
        try:
            every = self._index.versions(name)
        except IndexUnreachable as error:
            why = f"{self._origin} names that index, so no other is asked for {name}."
            error.problems = (*error.problems, Problem(why, "If it is gone, take it out there."))
            raise
        found = []
        for published in every:
            files = tuple(
                file for file in published.files if address(file.origin.place) == self._address
            )
            if files:
                found.append(replace(published, files=files))
        return tuple(found)


def is_folder(place: str) -> bool:
    """Return whether a place is a folder of packages. An index has a subfolder for each name."""
    folder = local_path(place)
    if folder is None or not folder.is_dir():
        return False
    return any(file.name.endswith((".whl", ".tar.gz", ".zip")) for file in folder.iterdir())


def _folders(options: Sequence[str], ctx: WorkContext) -> list[str]:
    """Return the URL of each folder of packages that these options name."""
    folders = []
    for flag, place in zip(options, options[1:]):
        if flag == "--find-links" and is_folder(place) and (path := local_path(place)):
            folders.append(path.absolute().as_uri())
    # With no index there is no namesake, and uv would ignore a tie's folder too.
    if folders and not Index(options, ctx).access.indexes:
        return []
    return folders


def with_firm_ties(
    requirements: Requirements,
    shipped: Collection[str],
    ctx: WorkContext,
    target: Target | None = None,
) -> Requirements:
    """Return the requirements with only firm ties, having asked each folder and extra index.

    pip would take the highest version on any index, which a stranger's namesake can always have.
    `shipped` are TensorFlow's own dependencies, of which an extra index often has stale copies.
    """
    firm = [tie for tie in requirements.ties if not tie.if_listed]
    possible = [tie for tie in requirements.ties if tie.if_listed]
    for url in (*_folders(requirements.options, ctx), *private_extras(requirements.options)):
        possible.append(Tie("*", with_stand_ins(url), requirements.path, if_listed=True))
    indexes = {tie.index: _OneIndex(tie.index, tie.origin, ctx) for tie in possible}
    for line in requirements.items:
        is_tensorflows = line.name in shipped or line.name in releases.DISTRIBUTIONS
        if line.is_direct or is_tensorflows or tie_of(line.name, firm):
            continue
        for tie in possible:
            if covers(tie, line.name) and _lists(indexes[tie.index], line, requirements, target):
                firm.append(replace(tie, name=line.name, if_listed=False))
                break
    # TensorFlow cannot do without its own dependencies, whatever the project did to its copy.
    kept = [tie for tie in firm if not (tie.refusal and tie.name in shipped)]
    return replace(requirements, ties=tuple(kept))


def _lists(
    index: _OneIndex, line: Requirement, requirements: Requirements, target: Target | None
) -> bool:
    """Return whether the index has a version that the line and its constraints allow."""
    allowed = SpecifierSet(line.specifier)
    for constraint in requirements.constraints:
        if constraint.name == line.name:
            allowed &= SpecifierSet(constraint.specifier)
    for release in index.versions(line.name):
        if not allowed.contains(release.version, prereleases=True):
            continue
        if target is None or not index.is_folder:
            return True
        # A folder is often filled for one platform alone.
        if release.has_wheel(target) or release.has_source(target.python):
            return True
    return False


def as_project(tied: Mapping[str, Tie]) -> tuple[list[str], dict[str, str]]:
    """Return a pyproject.toml that needs each name from its index, and variables with the logins.

    That file is the only way to tell uv that one name comes from one index.
    """
    urls = []
    for tie in tied.values():
        if tie.index not in urls:
            urls.append(tie.index)
    lines = [
        "[project]",
        f'name = "{_HOLDER}"',
        'version = "0"',
        f"dependencies = {json.dumps(list(tied))}",
        "[tool.uv.workspace]",
        "[tool.uv.sources]",
    ]
    for name, tie in tied.items():
        lines.append(f'{name} = {{ index = "tied{urls.index(tie.index)}" }}')
    variables = {}
    for number, url in enumerate(urls):
        parts = urlsplit(expand(url))
        if parts.username or parts.password:
            variables[f"UV_INDEX_TIED{number}_USERNAME"] = unquote(parts.username or "")
            variables[f"UV_INDEX_TIED{number}_PASSWORD"] = unquote(parts.password or "")
        without_login = re.sub(r"(?<=://)[^/]*@", "", expand(url))
        lines += ["[[tool.uv.index]]", f'name = "tied{number}"', "explicit = true"]
        lines.append(f"url = {json.dumps(without_login, ensure_ascii=False)}")
        if is_folder(url):
            lines.append('format = "flat"')
    return lines, variables


def with_index_comments(lock: str, ties: Collection[Tie]) -> str:
    """Of uv's comments on where each entry is from, keep those that name a tied index."""
    urls = {address(expand(tie.index)): tie.index for tie in ties}

    def comment(found: re.Match[str]) -> str:
        url = urls.get(address(found[1]))
        return f"{INDEX_COMMENT}{url}\n" if url else ""

    lock = re.sub(rf"(?m)^ +# +(via )?{_HOLDER} .*\n", "", lock)
    return re.sub(r"(?m)^ +# from (\S+)\n", comment, lock)


def without_holder(explanation: str) -> str:
    """Return uv's explanation as it reads without the made-up project."""
    explanation = explanation.replace(f"{_HOLDER} depends on", "you require")
    return explanation.replace(f"{_HOLDER}'s", "your")


def with_index(flags: Sequence[str], index: str) -> list[str]:
    """Return uv's flags with this index ahead of all others, and hiding their namesakes."""
    if path := local_path(index):
        if not path.exists():  # The lock is from another machine. Its hashes keep namesakes out.
            return list(flags)
        if is_folder(index):  # There a file masks those of its version on any index.
            return ["--find-links", index, *flags]
    # uv refuses a second strategy.
    others = [flag for flag in flags if not flag.startswith("--index-strategy")]
    return ["--index", expand(index), "--index-strategy=first-index", *others]

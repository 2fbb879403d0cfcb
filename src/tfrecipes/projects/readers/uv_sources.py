"""`tool.uv.sources`: the folder, repository, URL or index that each package comes from."""

from __future__ import annotations

import re
from pathlib import Path

import tomli
from packaging.markers import Marker

from tfrecipes.model.requirements import project_name
from tfrecipes.projects.readers import indexes
from tfrecipes.projects.readers.source import Source
from tfrecipes.projects.readers.tables import Table, compose, git_url, listed, table
from tfrecipes.resolve.requirements import WrongLine
from tfrecipes.tables import releases


class UvSources:
    """A project's own sources, over those of the workspace that it is a member of."""

    def __init__(self, source: Source, uv: Table) -> None:
        self._source = source
        here = source.path.parent
        self._workspace, shared = _workspace(source, uv)
        self._members = table(shared, "workspace").get("members")
        self._indexes = [*listed(uv.get("index")), *listed(shared.get("index"))]
        #: For each name, the folder that its paths start from, and its places.
        self._places: dict[str, tuple[Path, list[Table]]] = {}
        for folder, settings in ((self._workspace, shared), (here, uv)):
            for name, value in table(settings, "sources").items():
                self._places[project_name(name)] = folder, [table(x) for x in listed(value)]
        indexes.read_uv(source, uv)
        if shared is not uv:
            indexes.read_uv(source, shared)
        for name, (_, places) in self._places.items():
            self._tie(name, places)

    def lines(self, line: str) -> list[str]:
        """Return the lines that a dependency becomes: one for each of its places."""
        name = project_name(line)
        folder, places = self._places.get(name, (Path(), []))
        requirement, _, marker = line.partition(";")
        with_extras = re.split("[<>=!~(@]", requirement)[0].strip()
        lines = []
        elsewhere = []
        for place in places:
            where = self._where(name, place, folder)
            if not where:
                continue
            text = compose(with_extras, f"@ {where}", None, marker.strip(), place.get("marker"))
            is_editable = place.get("editable", bool(place.get("workspace")))
            lines.append(f"-e {text}" if is_editable else text)
            if not place.get("marker"):
                return lines
            elsewhere.append(_negated(str(place["marker"])))
        if not lines:
            return [line]
        if None in elsewhere:
            why = "has a source under a marker that is too complex to tell where else it is from"
            self._source.wrong(line, self._source.find_key(name), why, "Simplify the marker.")
            self._source.refuse(name, self._source.find_key(name), "a source for another system")
            return lines
        # Where no marker holds, it comes from an index.
        return [*lines, compose(requirement.strip(), "", None, marker.strip(), *elsewhere)]

    def _tie(self, name: str, places: list[Table]) -> None:
        origin = self._source.find_key(name)
        for place in places:
            if "index" in place and _holds_here(str(place.get("marker", ""))):
                indexes.tie_to_named(self._source, name, place["index"], self._indexes, origin)
            elif place.get("workspace") and not self._member(name):
                self._source.refuse(name, origin, "a workspace member that is not in the project")

    def _where(self, name: str, place: Table, folder: Path) -> str:
        """Return the path or URL of a place, or an empty string for an index."""
        if "git" in place:
            revision = place.get("rev") or place.get("tag") or place.get("branch")
            return git_url(place["git"], revision, place.get("subdirectory"))
        if "path" in place:
            return str(folder / str(place["path"]))
        if place.get("workspace"):
            return str(self._member(name) or "")
        return str(place.get("url", ""))

    def _member(self, name: str) -> Path | None:
        folders = [self._workspace]
        for pattern in map(str, listed(self._members)):
            try:
                folders += sorted(self._workspace.glob(pattern))
            except (ValueError, NotImplementedError, IndexError, AttributeError):
                continue  # pathlib refuses an empty or an absolute pattern, and ".".
        for folder in folders:
            project = table(_load(self._source, folder / "pyproject.toml"), "project")
            if project_name(str(project.get("name", ""))) == name:
                return folder
        return None


def _workspace(source: Source, uv: Table) -> tuple[Path, Table]:
    """Return the folder of the workspace that a project is in, and uv's table there."""
    if "workspace" not in uv:
        for folder in source.path.parent.parents:
            above = table(_load(source, folder / "pyproject.toml"), "tool", "uv")
            if "workspace" in above:
                return folder, above
    return source.path.parent, uv


def _load(source: Source, path: Path) -> Table:
    """Return another pyproject.toml, or nothing if it is missing, broken or outside the project."""
    try:
        return tomli.loads(source.read(path))
    except (WrongLine, ValueError, RecursionError):
        return {}


def _negated(marker: str) -> str | None:
    """Return the marker that holds wherever this one does not, or None if it has brackets."""
    opposites = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
    opposites.update({"not in": "in", "in": "not in"})
    if "(" in marker:
        return None

    def opposite(found: re.Match[str]) -> str:
        return found[1] or opposites[found[2]]

    # "and" binds tighter than "or", so each alternative is negated on its own.
    alternatives = []
    for alternative in re.split(r"\s+or\s+", marker):
        tests = re.split(r"\s+and\s+", alternative)
        if "~=" in alternative or "===" in alternative:
            return None
        pattern = r"""("[^"]*"|'[^']*')|([=!<>]=|[<>]|\bnot in\b|\bin\b)"""
        alternatives.append(" or ".join(re.sub(pattern, opposite, test) for test in tests))
    return " and ".join(f"({each})" for each in alternatives)


def _holds_here(marker: str) -> bool:
    """Return whether a marker holds on this system, for any Python that may be chosen."""
    if not marker:
        return True
    try:
        for python in releases.all_pythons():
            versions = {"python_version": python, "python_full_version": f"{python}.99"}
            if Marker(marker).evaluate({**versions, "extra": ""}):
                return True
    except ValueError:  # In doubt, the name keeps its index.
        return True
    return False

"""`pyproject.toml`: the standard tables and those of Poetry, uv, PDM, Flit and others."""

from __future__ import annotations

import os
import re
from pathlib import Path
from urllib.parse import quote

import tomli
from packaging.markers import Marker

from tfrecipes.model import BadInput
from tfrecipes.model.requirements import project_name
from tfrecipes.projects.readers.source import (
    Source,
    Table,
    compose,
    git_url,
    listed,
    load_toml,
    local_path,
    table,
    tables,
)
from tfrecipes.projects.readers.versions import from_poetry
from tfrecipes.resolve.requirements import ITEMS, OPTIONAL, WrongLine
from tfrecipes.resolve.ties import is_public
from tfrecipes.tables import releases

_OPPOSITES = {
    "==": "!=",
    "!=": "==",
    "<": ">=",
    ">=": "<",
    ">": "<=",
    "<=": ">",
    "not in": "in",
    "in": "not in",
}


def read(source: Source) -> None:
    data = load_toml(source)
    project = table(data, "project")
    tool = table(data, "tool")
    poetry = table(tool, "poetry")
    flit = table(tool, "flit", "metadata")
    uv = table(tool, "uv")
    about = {**poetry, **flit, **project}
    source.name = str(about.get("name", ""))
    source.version = str(about.get("version", ""))

    uv_sources = _UvSources(source, uv)
    read_pdm_indexes(source, table(tool, "pdm"))
    _add_dependencies(source, project.get("dependencies", flit.get("requires")), uv_sources, ITEMS)
    _read_poetry(source, poetry)
    if "requires-python" in about:
        source.allow_python(str(about["requires-python"]), source.find_key("requires-python"))
    optional_groups = [
        *table(project, "optional-dependencies").values(),
        *table(data, "dependency-groups").values(),
        *table(flit, "requires-extra").values(),
        *table(tool, "pdm", "dev-dependencies").values(),
        uv.get("dev-dependencies"),
    ]
    for group in optional_groups:
        _add_dependencies(source, group, uv_sources, OPTIONAL)
    _read_dynamic(source, tool)


def _add_dependencies(source: Source, entries: object, uv_sources: _UvSources, into: str) -> None:
    here = source.path.parent.resolve().as_uri()
    for entry in listed(entries):
        if "include-group" in table(entry):  # Every group is read anyway.
            continue
        text = str(entry)
        up_to_quote = re.split("[\"']", text)[0]
        origin = source.find("[\"']" + re.escape(up_to_quote[:200]))
        # These are PDM's and Hatch's words for the project's folder.
        text = text.strip().replace("file:///${PROJECT_ROOT}", here).replace("{root:uri}", here)
        for line in uv_sources.lines(text):
            source.add(line, origin, into)


def _read_dynamic(source: Source, tool: Table) -> None:
    """Read the requirements files that setuptools or Hatch is told to take dependencies from."""

    def include(names: object, into: str) -> None:
        for name in map(str, listed(names)):
            source.include(source.path.parent / name, source.find(re.escape(name)), into)

    dynamic = table(tool, "setuptools", "dynamic")
    include(table(dynamic, "dependencies").get("file"), ITEMS)
    include(table(tool, "hatch", "metadata", "hooks", "requirements_txt").get("files"), ITEMS)
    for extra in table(dynamic, "optional-dependencies").values():
        include(table(extra).get("file"), OPTIONAL)


def follow_local_packages(source: Source) -> None:
    """Add the places of what a file's local packages depend on, which their wheels do not hold."""
    waiting = list(source.lines(ITEMS))
    seen = {source.path.parent.resolve()}
    while waiting:
        folder = local_path(waiting.pop())
        if folder is None or folder in seen:
            continue
        seen.add(folder)
        path = folder / "pyproject.toml"
        try:
            package = Source(path, source.read(path), source.root)
            read(package)
        except (WrongLine, BadInput):  # It has no such file, or its build will say what is wrong.
            continue
        has_place = {line.name for line in source.found[ITEMS] if line.is_direct}
        for line in package.lines(ITEMS):
            if line.is_direct and line.name not in has_place:
                source.found[ITEMS].append(line)
                waiting.append(line)
        source.ties += package.ties


# Named indexes.


def index_url(source: Source, index: Table) -> str:
    """Return an index's URL, with the login that uv's or Poetry's variables give for its name."""
    url = str(index.get("url", ""))
    if url and "://" not in url and "$" not in url:
        return (source.path.parent / url.replace("\0", "")).resolve().as_uri()
    name = re.sub(r"\W", "_", str(index.get("name", ""))).upper()
    for prefix in (f"UV_INDEX_{name}", f"POETRY_HTTP_BASIC_{name}"):
        user = quote(os.environ.get(f"{prefix}_USERNAME", ""), safe="")
        password = quote(os.environ.get(f"{prefix}_PASSWORD", ""), safe="")
        if (user or password) and "@" not in url:
            return url.replace("://", f"://{user}:{password}@", 1)
    return url


def tie_to_named_index(
    source: Source, name: str, index_name: object, indexes: object, origin: str
) -> None:
    """Tie a package to the index of that name in a file's list of indexes."""
    wanted = str(index_name).lower()
    for index in tables(indexes):
        if str(index.get("name")).lower() != wanted or "url" not in index:
            continue
        if index.get("format") == "flat":
            place = f"the flat index {wanted}, which cannot serve one name alone"
            source.refuse(name, origin, place)
        else:
            source.tie(name, index_url(source, index), origin)
        return
    if wanted != "pypi":  # Every tool knows this one without being told.
        source.refuse(name, origin, f"the index {wanted}, whose URL the file does not give")


def _read_uv_indexes(source: Source, uv: Table) -> None:
    origin = source.find("index")
    for index in tables(uv.get("index")):
        url = index_url(source, index)
        if not url or index.get("explicit") or is_public(url):
            continue
        if index.get("format") == "flat":
            source.add(f"--find-links {url}", origin)
        elif index.get("default"):
            source.add(f"--index-url {url}", origin)
        else:  # To uv, this index hides the namesakes on all later ones.
            source.add_first_index(url)
    for settings in (uv, table(uv, "pip")):
        for url in map(str, listed(settings.get("index-url"))):
            if not is_public(url):
                source.add(f"--index-url {url}", origin)
        for url in map(str, listed(settings.get("extra-index-url"))):
            source.add_first_index(url)


def _read_poetry_indexes(source: Source, poetry: Table) -> None:
    has_main_index = False
    for index in tables(poetry.get("source")):
        url = index_url(source, index)
        priority = index.get("priority")
        if not url or priority == "explicit":
            continue
        is_primary = index.get("default") or priority in ("default", "primary")
        if is_primary and not has_main_index:
            has_main_index = True
            source.add(f"--index-url {url}", source.find_key("url"))
        else:
            source.add(f"--extra-index-url {url}", source.find_key("url"))


def read_pdm_indexes(source: Source, pdm: Table) -> None:
    for index in tables(pdm.get("source")):
        url = index_url(source, index)
        origin = source.find_key("url")
        patterns = [str(pattern) for pattern in listed(index.get("include_packages"))]
        if not url:
            continue
        if index.get("type") == "find_links":
            source.add(f"--find-links {url}", origin)
            for pattern in patterns:
                source.refuse(pattern, origin, "a page of links, which cannot serve one name alone")
        elif index.get("name") == "pypi" or "*" in patterns:
            source.add(f"--index-url {url}", origin)
        else:
            source.add(f"--extra-index-url {url}", origin)
            for pattern in patterns:
                source.tie(pattern, url, origin)


# Poetry's tables.


def _read_poetry(source: Source, poetry: Table) -> None:
    _read_poetry_indexes(source, poetry)
    indexes = poetry.get("source")
    _add_poetry_packages(source, table(poetry, "dependencies"), indexes, ITEMS)
    _add_poetry_packages(source, table(poetry, "dev-dependencies"), indexes, OPTIONAL)
    for name, group in table(poetry, "group").items():
        into = ITEMS if name == "main" else OPTIONAL
        _add_poetry_packages(source, table(group, "dependencies"), indexes, into)


def _add_poetry_packages(source: Source, packages: Table, indexes: object, into: str) -> None:
    for name, alternatives in packages.items():
        origin = source.find_key(name)
        for value in listed(alternatives):
            entry = value if isinstance(value, dict) else {"version": value}
            wanted = _poetry_version_or_place(entry)
            if name == "python":
                source.allow_python(wanted, origin)
                continue
            line = compose(name, wanted, extras=entry.get("extras"), markers=_poetry_markers(entry))
            if entry.get("develop") and "path" in entry:
                line = f"-e {line}"
            source.add(line, origin, OPTIONAL if entry.get("optional") else into)
            if "source" in entry:
                tie_to_named_index(source, name, entry["source"], indexes, origin)


def _poetry_version_or_place(entry: Table) -> str:
    if "git" in entry:
        revision = entry.get("rev") or entry.get("tag") or entry.get("branch")
        return f"@ {git_url(entry['git'], revision, entry.get('subdirectory'))}"
    place = entry.get("url") or entry.get("path") or entry.get("file")
    return f"@ {place}" if place else from_poetry(str(entry.get("version", "*")))


def _poetry_markers(entry: Table) -> list[object]:
    markers = [entry.get("markers")]
    if "platform" in entry:
        markers.append(f"sys_platform == '{entry['platform']}'")
    pythons = from_poetry(str(entry.get("python", "*")))
    for operator, version in re.findall(r"([<>=!~]+)([^,]+)", pythons):
        variable = "python_full_version" if version.count(".") > 1 else "python_version"
        markers.append(f"{variable} {operator} '{version}'")
    return markers


# uv's sources.


class _UvSources:
    """`tool.uv.sources`: the folder, repository, URL or index that each package comes from.

    A project's own sources replace those of the workspace that it is a member of.
    """

    def __init__(self, source: Source, uv: Table) -> None:
        self._source = source
        self._workspace, shared = _workspace(source, uv)
        self._members = table(shared, "workspace").get("members")
        self._indexes = [*listed(uv.get("index")), *listed(shared.get("index"))]
        self._places: dict[str, list[Table]] = {}
        #: For each name, the folder that its paths start from.
        self._folders: dict[str, Path] = {}
        for folder, settings in ((self._workspace, shared), (source.path.parent, uv)):
            for name, places in table(settings, "sources").items():
                self._places[project_name(name)] = tables(places)
                self._folders[project_name(name)] = folder
        _read_uv_indexes(source, uv)
        if shared is not uv:
            _read_uv_indexes(source, shared)
        for name, places in self._places.items():
            self._tie(name, places)

    def lines(self, line: str) -> list[str]:
        """Return the lines that a dependency becomes: one for each of its places."""
        name = project_name(line)
        requirement, _, marker = line.partition(";")
        marker = marker.strip()
        with_extras = re.split("[<>=!~(@]", requirement)[0].strip()
        lines = []
        elsewhere = []
        for place in self._places.get(name, []):
            where = self._where(name, place, self._folders[name])
            if not where:
                continue
            text = compose(with_extras, f"@ {where}", markers=[marker, place.get("marker")])
            is_editable = place.get("editable", bool(place.get("workspace")))
            lines.append(f"-e {text}" if is_editable else text)
            if not place.get("marker"):
                return lines
            elsewhere.append(_negated(str(place["marker"])))
        if not lines:
            return [line]
        if None in elsewhere:
            origin = self._source.find_key(name)
            why = "has a source under a marker that is too complex to tell where else it is from"
            self._source.wrong(line, origin, why, "Simplify the marker.")
            self._source.refuse(name, origin, "a source for another system")
            return lines
        # Where no marker holds, it comes from an index.
        return [*lines, compose(requirement.strip(), "", markers=[marker, *elsewhere])]

    def _tie(self, name: str, places: list[Table]) -> None:
        origin = self._source.find_key(name)
        for place in places:
            if "index" in place and _holds_here(str(place.get("marker", ""))):
                tie_to_named_index(self._source, name, place["index"], self._indexes, origin)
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
    """Return the marker that holds wherever this one does not, or None if it is too complex."""
    if "(" in marker or "~=" in marker or "===" in marker:
        return None

    def opposite(match: re.Match[str]) -> str:
        quoted, operator = match.groups()
        return quoted or _OPPOSITES[operator]

    quoted_or_operator = re.compile(r"""("[^"]*"|'[^']*')|([=!<>]=|[<>]|\bnot in\b|\bin\b)""")
    # "and" binds tighter than "or", so each alternative is negated on its own.
    alternatives = []
    for alternative in re.split(r"\s+or\s+", marker):
        tests = re.split(r"\s+and\s+", alternative)
        alternatives.append(" or ".join(quoted_or_operator.sub(opposite, test) for test in tests))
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

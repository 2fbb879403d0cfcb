"""The locks of Poetry, uv and PDM, and the standard `pylock.toml`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from urllib.parse import parse_qs

from packaging.utils import canonicalize_name

from tfrecipes.model import BadInput, version_tuple
from tfrecipes.model.requirements import project_name
from tfrecipes.projects.readers import indexes
from tfrecipes.projects.readers.source import CONSTRAINTS, ITEMS, OPTIONAL, Source
from tfrecipes.projects.readers.tables import Table, compose, git_url, listed, load_toml, table
from tfrecipes.projects.readers.versions import from_poetry
from tfrecipes.resolve.requirements import WrongLine
from tfrecipes.resolve.ties import address


def read(source: Source) -> None:
    """Take every pin as a constraint, and as an item too if the project needs it everywhere."""
    data = load_toml(source)
    source.is_lock = True
    if python := data.get("requires-python") or table(data, "metadata").get("python-versions"):
        source.allow_python(
            from_poetry(str(python)), source.find("requires-python|python-versions")
        )
    packages = [table(each) for each in listed(data.get("package", data.get("packages")))]
    roots = [package for package in packages if _is_root(package)]
    by_name: dict[str, list[Table]] = defaultdict(list)
    for package in packages:
        if not _is_root(package):
            by_name[canonicalize_name(str(package.get("name", "")))].append(package)
    direct = _direct(roots)
    needed = _needed(roots, by_name)
    named_indexes = _indexes_of_project(source)
    conditional = _conditional(packages)
    for name, entries in by_name.items():
        for entry in entries:
            origin = source.find(rf'^name = "{re.escape(str(entry.get("name")))}"')
            place, marker = _place(entry), _marker(entry)
            wanted = f"@ {place}" if place else _pin(entry, [entry] if marker else entries)
            editable = "-e " if _is_editable(entry) else ""
            if not place:
                source.add(compose(name, wanted, None, marker), origin, CONSTRAINTS)
                if index := _index(entry, named_indexes):
                    source.tie(name, indexes.url_of(source, index), origin)
            elif roots and name not in direct:  # Otherwise an index would be asked for it.
                into = ITEMS if name in needed else OPTIONAL
                source.add(editable + compose(name, wanted, None, marker), origin, into)
            for into, edge in direct.get(name, ()):
                if edge.get("version") in (None, entry.get("version")):
                    line = compose(name, wanted, edge.get("extra"), edge.get("marker") or marker)
                    source.add(editable + line, origin, into)
            if not roots and (marker or place or name not in conditional):
                into = ITEMS if _is_main(entry) else OPTIONAL
                source.add(editable + compose(name, wanted, None, marker), origin, into)


def _is_root(package: Table) -> bool:
    """Return whether this is uv's entry for the project itself."""
    return any(table(package, "source").get(kind) == "." for kind in ("editable", "virtual"))


def _direct(roots: list[Table]) -> dict[str, list[tuple[str, Table]]]:
    """Return what the project itself depends on, which only uv records."""
    found = defaultdict(list)
    for root in roots:
        groups = [(ITEMS, root.get("dependencies"))]
        for key in ("optional-dependencies", "dev-dependencies"):
            groups += [(OPTIONAL, edges) for edges in table(root, key).values()]
        for into, edges in groups:
            for edge in map(table, listed(edges)):
                found[project_name(str(edge.get("name")))].append((into, edge))
    return found


def _needed(roots: list[Table], by_name: Mapping[str, list[Table]]) -> set[str]:
    """Return all that the project depends on, directly or not, outside its optional groups."""
    needed: set[str] = set()
    waiting = list(roots)
    while waiting:
        for edge in map(table, listed(waiting.pop().get("dependencies"))):
            name = project_name(str(edge.get("name")))
            if name not in needed:
                needed.add(name)
                waiting += by_name.get(name, [])
    return needed


def _indexes_of_project(source: Source) -> list[Table]:
    """Return the indexes in the pyproject.toml beside a lock, whose names lead to their logins."""
    path = source.path.with_name("pyproject.toml")
    try:
        project = Source(path, source.read(path), source.root)
        tool = table(load_toml(project), "tool")
    except (WrongLine, BadInput):
        return []
    if source.path.name.lower() == "pdm.lock":  # It does not record where a package is from.
        indexes.read_pdm(project, table(tool, "pdm"))
        source.options += project.options
        source.ties += project.ties
    named = [*listed(table(tool, "uv").get("index")), *listed(table(tool, "poetry").get("source"))]
    return [table(index) for index in named]


def _index(entry: Table, named: list[Table]) -> Table:
    """Return the URL and name of the index that an entry is from, or nothing if it gives none."""
    place = table(entry, "source")
    url = place.get("registry") or entry.get("index")
    if place.get("type") == "legacy":  # Poetry's word for another index.
        url = place.get("url")
    if not url:
        return {}
    for index in named:
        if address(str(index.get("url"))) == address(str(url)):
            return index
    return {"url": url, "name": place.get("reference", "")}


def _is_editable(entry: Table) -> bool:
    flags = (entry.get("develop"), entry.get("editable"), table(entry, "directory").get("editable"))
    return "editable" in table(entry, "source") or any(flags)


def _conditional(packages: list[Table]) -> set[str]:
    """Return the packages that others need only on some systems. The resolver decides on them."""
    always, sometimes = set(), set()
    for package in packages:
        for name, edge in table(package, "dependencies").items():
            if isinstance(edge, list) or table(edge).keys() & {"markers", "python", "platform"}:
                sometimes.add(project_name(name))
            else:
                always.add(project_name(name))
        for line in listed(package.get("dependencies")):
            if isinstance(line, str) and ";" in line:
                sometimes.add(project_name(line))
            elif isinstance(line, str):
                always.add(project_name(line))
    return sometimes - always


def _is_main(entry: Table) -> bool:
    groups = listed(entry.get("groups", entry.get("category", "main")))
    return not entry.get("optional") and ("main" in groups or "default" in groups)


def _marker(entry: Table) -> str:
    marker = entry.get("markers") or entry.get("marker") or entry.get("resolution-markers")
    if isinstance(marker, dict):  # Poetry gives one for each group.
        marker = marker.get("main")
    text = " or ".join(f"({each})" for each in listed(marker))
    # Extras and groups have no value outside of the tool that wrote the lock.
    return "" if re.search(r"\bextras?\b|dependency_groups", text) or len(text) > 1500 else text


def _pin(entry: Table, rivals: list[Table]) -> str:
    """Return the pin, or a range where the lock has several versions and no marker to choose by."""
    versions = sorted({str(x["version"]) for x in rivals if "version" in x}, key=version_tuple)
    if len(versions) > 1:
        return f">={versions[0].partition('+')[0]},<={versions[-1].partition('+')[0]}"
    return f"=={entry['version']}" if "version" in entry else ""


def _place(entry: Table) -> str:
    """Return the URL or path of a package that does not come from an index."""
    place = {**entry, **table(entry, "source"), **table(entry, "archive"), **table(entry, "vcs")}
    if "git" in place or place.get("type") == "git":
        url, _, commit = str(place.get("git") or place.get("url")).partition("#")
        url, _, query = url.partition("?")
        keys = ("resolved_reference", "commit-id", "revision", "reference")
        commit = commit or next((place[key] for key in keys if key in place), "")
        folder = parse_qs(query).get("subdirectory", [place.get("subdirectory")])[0]
        return git_url(url, commit, folder)
    if place.get("type") == "legacy":  # Poetry's word for another index.
        return ""
    kinds = ("url", "path", "directory", "editable", "virtual")
    places = [*(place.get(kind) for kind in kinds), table(entry, "directory").get("path")]
    return next((each for each in places if isinstance(each, str)), "")

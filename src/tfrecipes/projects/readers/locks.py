"""The locks of Poetry, uv and PDM, the standard `pylock.toml`, and Pipenv's two files."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from urllib.parse import parse_qs

from packaging.utils import canonicalize_name

from tfrecipes.model import BadInput, version_tuple
from tfrecipes.model.requirements import project_name
from tfrecipes.projects.readers.pyproject import index_url, read_pdm_indexes, tie_to_named_index
from tfrecipes.projects.readers.source import (
    Source,
    Table,
    compose,
    git_url,
    listed,
    load_json,
    load_toml,
    table,
    tables,
    tie_to,
)
from tfrecipes.projects.readers.versions import from_poetry
from tfrecipes.resolve.requirements import CONSTRAINTS, ITEMS, OPTIONAL, WrongLine
from tfrecipes.resolve.ties import address

#: The markers that a Pipfile may write as keys of their own.
_PIPENV_MARKERS = (
    "sys_platform",
    "platform_system",
    "platform_machine",
    "os_name",
    "python_version",
)


def read_toml_lock(source: Source) -> None:
    """Take every pin as a constraint, and as an item too if the project needs it everywhere."""
    data = load_toml(source)
    source.is_lock = True
    if python := data.get("requires-python") or table(data, "metadata").get("python-versions"):
        origin = source.find("requires-python|python-versions")
        source.allow_python(from_poetry(str(python)), origin)

    packages = tables(data.get("package", data.get("packages")))
    roots = []
    by_name: dict[str, list[Table]] = defaultdict(list)
    for package in packages:
        if _is_root(package):
            roots.append(package)
        else:
            by_name[canonicalize_name(str(package.get("name", "")))].append(package)
    direct = _direct_dependencies(roots)
    needed = _needed(roots, by_name)
    conditional = _conditional(packages)
    named_indexes = _indexes_of_project(source)

    for name, entries in by_name.items():
        for entry in entries:
            origin = source.find(rf'^name = "{re.escape(str(entry.get("name")))}"')
            place = _place(entry)
            marker = _marker(entry)
            if place:
                wanted = f"@ {place}"
            elif marker:
                wanted = _pin(entry, rivals=[entry])
            else:
                wanted = _pin(entry, rivals=entries)
            line = compose(name, wanted, markers=[marker])
            editable = "-e " if _is_editable(entry) else ""

            if not place:
                source.add(line, origin, CONSTRAINTS)
                if index := _index(entry, named_indexes):
                    source.tie(name, index_url(source, index), origin)
            if not roots:  # Only the entry's groups tell whether the project needs it.
                if marker or place or name not in conditional:
                    source.add(editable + line, origin, ITEMS if _is_main(entry) else OPTIONAL)
            elif name in direct:
                for into, edge in direct[name]:
                    if edge.get("version") in (None, entry.get("version")):
                        markers = [edge.get("marker") or marker]
                        line = compose(name, wanted, extras=edge.get("extra"), markers=markers)
                        source.add(editable + line, origin, into)
            elif place:  # Otherwise an index would be asked for it.
                source.add(editable + line, origin, ITEMS if name in needed else OPTIONAL)


def _is_root(package: Table) -> bool:
    """Return whether this is uv's entry for the project itself."""
    return any(table(package, "source").get(kind) == "." for kind in ("editable", "virtual"))


def _direct_dependencies(roots: list[Table]) -> dict[str, list[tuple[str, Table]]]:
    """Return what the project itself depends on, which only uv records.

    For each name, that is the list that it goes to and uv's table, as often as it is named.
    """
    direct = defaultdict(list)
    for root in roots:
        groups = [(ITEMS, root.get("dependencies"))]
        for key in ("optional-dependencies", "dev-dependencies"):
            groups += [(OPTIONAL, edges) for edges in table(root, key).values()]
        for into, edges in groups:
            for edge in tables(edges):
                direct[project_name(str(edge.get("name")))].append((into, edge))
    return direct


def _needed(roots: list[Table], by_name: Mapping[str, list[Table]]) -> set[str]:
    """Return all that the project depends on, directly or not, outside its optional groups."""
    needed: set[str] = set()
    waiting = list(roots)
    while waiting:
        for edge in tables(waiting.pop().get("dependencies")):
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
        read_pdm_indexes(project, table(tool, "pdm"))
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
    always = set()
    sometimes = set()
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
    # Extras and groups have no value outside the tool that wrote the lock.
    if re.search(r"\bextras?\b|dependency_groups", text):
        return ""
    # A longer marker could take its line over the limit of a requirement's length.
    return text if len(text) <= 1500 else ""


def _pin(entry: Table, rivals: list[Table]) -> str:
    """Return the pin, or a range where the lock has several versions and no marker to choose by."""
    versions = {str(rival["version"]) for rival in rivals if "version" in rival}
    if len(versions) > 1:
        ordered = sorted(versions, key=version_tuple)
        # A range cannot hold a local version, such as `+cpu`.
        lowest = ordered[0].partition("+")[0]
        highest = ordered[-1].partition("+")[0]
        return f">={lowest},<={highest}"
    return f"=={entry['version']}" if "version" in entry else ""


def _place(entry: Table) -> str | None:
    """Return the URL or path of a package, or None if it comes from an index."""
    place = {**entry, **table(entry, "source"), **table(entry, "archive"), **table(entry, "vcs")}
    if "git" in place or place.get("type") == "git":
        url, _, commit = str(place.get("git") or place.get("url")).partition("#")
        url, _, query = url.partition("?")
        if not commit:
            keys = ("resolved_reference", "commit-id", "revision", "reference")
            commit = next((place[key] for key in keys if key in place), "")
        folder = parse_qs(query).get("subdirectory", [place.get("subdirectory")])[0]
        return git_url(url, commit, folder)
    if place.get("type") == "legacy":  # Poetry's word for another index.
        return None
    for key in ("url", "path", "directory", "editable", "virtual"):
        if isinstance(place.get(key), str):
            return str(place[key])
    path = table(entry, "directory").get("path")
    return path if isinstance(path, str) else None


# Pipenv, whose file and lock describe a package in the same way.


def read_pipfile(source: Source) -> None:
    data = load_toml(source)
    indexes = data.get("source")
    _read_pipenv_settings(source, table(data, "requires"), indexes)
    for group in data:
        if group not in ("source", "requires", "scripts", "pipenv"):
            into = ITEMS if group == "packages" else OPTIONAL
            _add_pipenv_packages(source, table(data, group), indexes, into)


def read_pipfile_lock(source: Source) -> None:
    data = load_json(source)
    source.is_lock = True
    indexes = table(data, "_meta").get("sources")
    _read_pipenv_settings(source, table(data, "_meta", "requires"), indexes)
    for group in data:
        if group != "_meta":
            into = ITEMS if group == "default" else OPTIONAL
            _add_pipenv_packages(source, table(data, group), indexes, into)
    with_extras = []
    for line in (*source.lines(ITEMS), *source.lines(OPTIONAL)):
        if line.is_direct:
            continue
        if "[" in line.text:
            with_extras.append(line)
        else:
            source.found[CONSTRAINTS].append(line)
    for line in with_extras:  # A constraint cannot have extras.
        source.add(line.name + line.text.partition("]")[2], line.origin, CONSTRAINTS)


def _read_pipenv_settings(source: Source, requires: Table, indexes: object) -> None:
    for key in ("python_version", "python_full_version"):
        if key in requires:
            source.allow_python(str(requires[key]), source.find_key(key))
    for position, index in enumerate(listed(indexes)):
        url = table(index).get("url")
        if url and position == 0:
            source.add(f"--index-url {url}", source.find_key("url"))
        elif url:  # Old releases of Pipenv also look here for a package that names no index.
            source.ties += tie_to(
                "*", str(url), source.find_key("url"), if_listed=True, with_dependencies=True
            )


def _add_pipenv_packages(source: Source, packages: Table, indexes: object, into: str) -> None:
    for name, value in packages.items():
        origin = source.find_key(name)
        entry = value if isinstance(value, dict) else {"version": value}
        extras = entry.get("extras")
        wanted = str(entry.get("version", "*")).strip().removeprefix("*")
        if "git" in entry:
            wanted = f"@ {git_url(entry['git'], entry.get('ref'), entry.get('subdirectory'))}"
        elif place := entry.get("path") or entry.get("file"):
            # Old releases of Pipenv name such an entry after a hash, not after its project.
            is_hash = re.fullmatch(r"[\da-f]{7}", name)
            line = str(place) if is_hash else compose(name, f"@ {place}", extras=extras)
            source.add(f"-e {line}" if entry.get("editable") else line, origin, into)
            continue
        elif wanted[:1].isdigit():
            wanted = f"=={wanted}"
        markers = [entry.get("markers")]
        markers += [f"{key} {entry[key]}" for key in _PIPENV_MARKERS if key in entry]
        source.add(compose(name, wanted, extras=extras, markers=markers), origin, into)
        if "index" in entry and "git" not in entry:
            tie_to_named_index(source, name, entry["index"], indexes, origin)

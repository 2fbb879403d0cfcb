"""Poetry's tables in `pyproject.toml`."""

from __future__ import annotations

import re

from tfrecipes.projects.readers import indexes
from tfrecipes.projects.readers.source import ITEMS, OPTIONAL, Source
from tfrecipes.projects.readers.tables import Table, compose, git_url, listed, table
from tfrecipes.projects.readers.versions import from_poetry


def read_table(source: Source, poetry: Table) -> None:
    indexes.read_poetry(source, poetry)
    groups = [(table(poetry, "dependencies"), ITEMS), (table(poetry, "dev-dependencies"), OPTIONAL)]
    for group in table(poetry, "group"):
        into = ITEMS if group == "main" else OPTIONAL
        groups.append((table(poetry, "group", group, "dependencies"), into))
    for packages, into in groups:
        _packages(source, packages, poetry.get("source"), into)


def _packages(source: Source, packages: Table, named_indexes: object, into: str) -> None:
    for name, value in packages.items():
        origin = source.find_key(name)
        for each in listed(value):
            entry = each if isinstance(each, dict) else {"version": each}
            if name == "python":
                source.allow_python(_wanted(entry), origin)
                continue
            line = compose(name, _wanted(entry), entry.get("extras"), *_markers(entry))
            if entry.get("develop") and "path" in entry:
                line = f"-e {line}"
            source.add(line, origin, OPTIONAL if entry.get("optional") else into)
            if "source" in entry:
                indexes.tie_to_named(source, name, entry["source"], named_indexes, origin)


def _wanted(entry: Table) -> str:
    if "git" in entry:
        revision = entry.get("rev") or entry.get("tag") or entry.get("branch")
        return f"@ {git_url(entry['git'], revision, entry.get('subdirectory'))}"
    place = entry.get("url") or entry.get("path") or entry.get("file")
    return f"@ {place}" if place else from_poetry(str(entry.get("version", "*")))


def _markers(entry: Table) -> list[object]:
    markers = [entry.get("markers")]
    if "platform" in entry:
        markers.append(f"sys_platform == '{entry['platform']}'")
    pythons = from_poetry(str(entry.get("python", "*")))
    for operator, version in re.findall(r"([<>=!~]+)([^,]+)", pythons):
        variable = "python_full_version" if version.count(".") > 1 else "python_version"
        markers.append(f"{variable} {operator} '{version}'")
    return markers

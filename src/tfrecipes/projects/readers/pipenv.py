"""Pipenv's `Pipfile` and `Pipfile.lock`."""

from __future__ import annotations

import re

from tfrecipes.projects.readers.indexes import tie_to_named
from tfrecipes.projects.readers.source import CONSTRAINTS, ITEMS, OPTIONAL, Source, tie_to
from tfrecipes.projects.readers.tables import (
    Table,
    compose,
    git_url,
    listed,
    load_json,
    load_toml,
    table,
)

_MARKERS = ("sys_platform", "platform_system", "platform_machine", "os_name", "python_version")


def read(source: Source) -> None:
    data = load_toml(source)
    indexes = data.get("source")
    _settings(source, table(data, "requires"), indexes)
    for group in data:
        if group not in ("source", "requires", "scripts", "pipenv"):
            into = ITEMS if group == "packages" else OPTIONAL
            _packages(source, table(data, group), indexes, into)


def read_lock(source: Source) -> None:
    data = load_json(source)
    source.is_lock = True
    indexes = table(data, "_meta").get("sources")
    _settings(source, table(data, "_meta", "requires"), indexes)
    for group in data:
        if group != "_meta":
            into = ITEMS if group == "default" else OPTIONAL
            _packages(source, table(data, group), indexes, into)
    pins = [line for into in (ITEMS, OPTIONAL) for line in source.found[into].values()]
    source.keep((line for line in pins if not line.is_direct and "[" not in line.text), CONSTRAINTS)
    for line in (line for line in pins if not line.is_direct and "[" in line.text):
        source.add(line.name + line.text.partition("]")[2], line.origin, CONSTRAINTS)


def _settings(source: Source, requires: Table, indexes: object) -> None:
    for key in ("python_version", "python_full_version"):
        if key in requires:
            source.allow_python(str(requires[key]), source.find_key(key))
    for place, index in enumerate(listed(indexes)):
        url = table(index).get("url")
        if url and place == 0:
            source.add(f"--index-url {url}", source.find_key("url"))
        elif url:  # Old releases of Pipenv also look here for a package that names no index.
            source.ties += tie_to(
                "*", str(url), source.find_key("url"), if_listed=True, with_dependencies=True
            )


def _packages(source: Source, packages: Table, indexes: object, into: str) -> None:
    for name, value in packages.items():
        entry = value if isinstance(value, dict) else {"version": value}
        wanted = str(entry.get("version", "*")).strip().removeprefix("*")
        if "git" in entry:
            wanted = f"@ {git_url(entry['git'], entry.get('ref'), entry.get('subdirectory'))}"
        elif place := entry.get("path") or entry.get("file"):
            # Old releases of Pipenv name such an entry after a hash, not after its project.
            is_hash = re.fullmatch(r"[\da-f]{7}", name)
            line = str(place) if is_hash else compose(name, f"@ {place}", entry.get("extras"))
            source.add(f"-e {line}" if entry.get("editable") else line, source.find_key(name), into)
            continue
        elif wanted[:1].isdigit():
            wanted = f"=={wanted}"
        markers = [entry.get("markers"), *(f"{x} {entry[x]}" for x in _MARKERS if x in entry)]
        line = compose(name, wanted, entry.get("extras"), *markers)
        source.add(line, source.find_key(name), into)
        if "index" in entry and "git" not in entry:
            tie_to_named(source, name, entry["index"], indexes, source.find_key(name))

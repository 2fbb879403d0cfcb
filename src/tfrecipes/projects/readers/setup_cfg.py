"""setuptools' `setup.cfg`."""

from __future__ import annotations

import configparser
import re
from collections.abc import Iterable

from tfrecipes.model.requirements import logical_lines, project_name
from tfrecipes.projects.readers.source import ITEMS, OPTIONAL, Source


def read(source: Source) -> None:
    parser = configparser.ConfigParser(
        interpolation=None, strict=False, inline_comment_prefixes="#"
    )
    try:
        parser.read_string(source.text)
    except configparser.Error as error:
        number = getattr(error, "lineno", 0) or getattr(error, "errors", [(0,)])[0][0]
        raise source.broken("This is neither a [section] nor a setting in one", number) from error

    def section(name: str) -> dict[str, str]:
        pairs = parser.items(name) if parser.has_section(name) else []
        return {key.replace("-", "_"): value for key, value in pairs}

    metadata, options = section("metadata"), section("options")
    source.name = metadata.get("name", "")
    if ":" not in metadata.get("version", ""):  # `attr:` and `file:` point elsewhere.
        source.version = metadata.get("version", "")
    if python := options.get("python_requires") or metadata.get("python_requires"):
        source.allow_python(python.strip("\"' \n"), source.find("python.requires"))
    _add(source, options.get("install_requires") or metadata.get("requires_dist", ""), ITEMS)
    for value in (options.get("tests_require", ""), *section("options.extras_require").values()):
        _add(source, value, OPTIONAL)
    add_links(source, options.get("dependency_links", "").split())


def add_links(source: Source, links: Iterable[str]) -> None:
    """Apply `dependency_links`: each is the place of one package, or a page that lists files."""
    for link in links:
        origin = source.find("dependency.links")
        egg = re.search(r"#egg=([A-Za-z0-9][\w.-]*)", link)
        if not egg:
            source.add(f"--find-links {link}", origin)
            continue
        name = project_name(re.split(r"-\d", egg[1])[0])  # The name may end in a version.
        for into in (ITEMS, OPTIONAL):
            lines = [line for line in source.found[into].values() if line.name == name]
            for line in lines:
                del source.found[into][line.text]
            if lines:
                source.add(f"{name} @ {link[: egg.start()]}", origin, into)


def _add(source: Source, value: str, into: str) -> None:
    if value.strip().startswith("file:"):
        for name in map(str.strip, value.strip().removeprefix("file:").split(",")):
            source.include(source.path.parent / name, source.find(re.escape(name)), into)
        return
    if "\n" not in value:  # On one line, a semicolon parts requirements unless a marker follows.
        value = re.sub(r""";(?![^;]*["'])""", "\n", value)
    for _, line in logical_lines(value):
        if not line.startswith("%("):  # This repeats another extra, which is read anyway.
            source.add(line, source.find(rf"(?<![\w-]){re.escape(line[:200])}(?![\w-])"), into)

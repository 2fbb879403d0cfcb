"""`pyproject.toml`: the standard tables, and those of setuptools, Flit, PDM and uv."""

from __future__ import annotations

import re
from pathlib import Path

from tfrecipes.model import BadInput
from tfrecipes.projects.readers import indexes, poetry
from tfrecipes.projects.readers.source import ITEMS, OPTIONAL, Source
from tfrecipes.projects.readers.tables import Table, listed, load_toml, table
from tfrecipes.projects.readers.uv_sources import UvSources
from tfrecipes.resolve.requirements import WrongLine
from tfrecipes.system import native


def read(source: Source) -> None:
    data = load_toml(source)
    project, tool = table(data, "project"), table(data, "tool")
    flit, uv = table(tool, "flit", "metadata"), table(tool, "uv")
    about = {**table(tool, "poetry"), **flit, **project}
    source.name, source.version = str(about.get("name", "")), str(about.get("version", ""))
    places = UvSources(source, uv)
    indexes.read_pdm(source, table(tool, "pdm"))
    here = source.path.parent.resolve().as_uri()

    def add(lines: object, into: str) -> None:
        for line in listed(lines):
            if not (isinstance(line, dict) and "include-group" in line):
                origin = source.find("[\"']" + re.escape(re.split("[\"']", str(line))[0][:200]))
                # These are PDM's and Hatch's words for the project's folder.
                text = str(line).strip().replace("file:///${PROJECT_ROOT}", here)
                for each in places.lines(text.replace("{root:uri}", here)):
                    source.add(each, origin, into)

    add(project.get("dependencies", flit.get("requires")), ITEMS)
    poetry.read_table(source, table(tool, "poetry"))
    if "requires-python" in about:
        source.allow_python(str(about["requires-python"]), source.find_key("requires-python"))
    for groups in (
        table(project, "optional-dependencies"),
        table(data, "dependency-groups"),
        table(flit, "requires-extra"),
        table(tool, "pdm", "dev-dependencies"),
        {"dev": uv.get("dev-dependencies")},
    ):
        for lines in groups.values():
            add(lines, OPTIONAL)
    _dynamic(source, tool)


def follow_local_packages(source: Source) -> None:
    """Add the places of what a file's local packages depend on, which their wheels do not hold."""
    waiting = list(source.found[ITEMS].values())
    seen = {source.path.parent.resolve()}
    while waiting:
        url = re.search(r"file://([^\s\[#]+)", waiting.pop().text)
        folder = Path(native.url_path(url[1])) if url else None
        if folder is None or folder in seen:
            continue
        seen.add(folder)
        path = folder / "pyproject.toml"
        try:
            package = Source(path, source.read(path), source.root)
            read(package)
        except (WrongLine, BadInput):  # It has no such file, or its build will say what is wrong.
            continue
        known = {line.name for line in source.found[ITEMS].values() if line.is_direct}
        placed = [x for x in package.found[ITEMS].values() if x.is_direct and x.name not in known]
        source.keep(placed)
        source.ties += package.ties
        waiting += placed


def _dynamic(source: Source, tool: Table) -> None:
    """Read the requirements files that setuptools or Hatch is told to take dependencies from."""
    dynamic = table(tool, "setuptools", "dynamic")
    hatch = table(tool, "hatch", "metadata", "hooks", "requirements_txt")
    files = [(table(dynamic, "dependencies").get("file"), ITEMS), (hatch.get("files"), ITEMS)]
    files += [
        (table(x).get("file"), OPTIONAL) for x in table(dynamic, "optional-dependencies").values()
    ]
    for names, into in files:
        for name in map(str, listed(names)):
            source.include(source.path.parent / name, source.find(re.escape(name)), into)

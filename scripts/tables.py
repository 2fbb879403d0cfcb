"""Brings every table up to date from the package index: releases, companions, names and GPUs."""

from __future__ import annotations

import argparse
import importlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import date, timedelta
from pathlib import Path

import tomli
from packaging.version import Version

from scripts import companions, gpu_builds, names, package_index
from scripts.package_index import WheelFile
from tfrecipes.model import version_tuple
from tfrecipes.tables import releases

TABLE = Path(releases.__file__).with_name("releases.toml")
#: The wheels of each version of each project.
Index = Mapping[str, Mapping[str, Sequence[WheelFile]]]
#: For each list in `[wheels]`: its platform tags, and the projects that can fill it, best first.
SECTIONS = {
    "linux-x86_64": (r"manylinux.*_x86_64", ("tensorflow-cpu", "tensorflow")),
    "linux-arm64": (r"manylinux.*_aarch64", ("tensorflow",)),
    "macos-x86_64": (r"macosx.*_x86_64", ("tensorflow-cpu", "tensorflow")),
    "macos-arm64": (r"macosx.*_arm64", ("tensorflow",)),
    "windows-x86_64": ("win_amd64", ("tensorflow-cpu", "tensorflow")),
    "cuda-x86_64": (r"manylinux.*_x86_64", ("tensorflow",)),
}
#: How long a new release's `tensorflow-cpu` is waited for, since its row is written only once.
WAIT = timedelta(days=30)
OLDEST_PYTHON = (3, 7)
OLDEST_GLIBC = (2, 17)


def offered(files: Sequence[WheelFile], platform: str) -> dict[str, str]:
    """Return the `system` and `pythons` of the wheels for a platform, if there are any."""
    python_minors = set()
    system = OLDEST_GLIBC  # Every version of macOS is higher.
    for file in files:
        for tag in file.tags:
            if not re.fullmatch(platform, tag.platform):
                continue
            if match := re.fullmatch(r"cp3(\d+)", tag.interpreter):
                python_minors.add(int(match[1]))
            if match := re.search(r"_(\d+)_(\d+)_", tag.platform):
                system = max(system, (int(match[1]), int(match[2])))

    pythons = [f"3.{number}" for number in sorted(python_minors) if (3, number) >= OLDEST_PYTHON]
    if not pythons:
        return {}
    if platform == "win_amd64":  # Its tag names no version.
        return {"system": "10", "pythons": " ".join(pythons)}
    major, minor = system
    return {"system": f"{major}.{minor}".removesuffix(".0"), "pythons": " ".join(pythons)}


def with_wheels(text: str, version: str, pythons: str, index: Index) -> str:
    """Give a release a row of its own in each list of wheels that would be wrong about it."""
    for section, rows in tomli.loads(text)["wheels"].items():
        if section not in SECTIONS:
            continue
        real = _facts_on_index(section, version, index)
        if real.get("pythons") == pythons:  # A row names its Pythons only if they differ.
            del real["pythons"]
        if real == _facts_in_table(rows, version):
            continue
        row = {"releases": version, **real}
        fields = ", ".join(f"{key} = {json.dumps(value)}" for key, value in row.items())
        start = f"\n{section} = [\n"
        text = text.replace(start, f"{start}    {{ {fields} }},\n")
    return text


def _facts_on_index(section: str, version: str, index: Index) -> dict[str, str]:
    platform, projects = SECTIONS[section]
    for project in projects:
        if facts := offered(index[project].get(version, ()), platform):
            return {"package": project, **facts}
    return {}


def _facts_in_table(rows: Sequence[Mapping[str, str]], version: str) -> dict[str, str]:
    for row in rows:
        if releases.covers(row["releases"], version):
            return {key: value for key, value in row.items() if key != "releases"}
    return {}


def with_releases(text: str, index: Index, today: date) -> str:
    """Return the release table with each release that the index has and the table lacks."""
    table = tomli.loads(text)
    known = [row["version"] for row in table["release"]]
    for version, files in index["tensorflow"].items():
        pythons = offered(files, SECTIONS["linux-x86_64"][0]).get("pythons", "")
        if version in known or not pythons or version_tuple(version) < version_tuple(known[0]):
            continue
        day = min(file.uploaded for file in files)
        if version not in index["tensorflow-cpu"] and today < day + WAIT:
            print(f"{version} has no tensorflow-cpu yet, so it waits until {day + WAIT} at most.")
            continue
        if undated := [each for each in pythons.split() if each not in table["python_released"]]:
            raise SystemExit(
                f"{version} has wheels for Python {undated[0]}, whose date the index does not give."
                f" Add it to [python_released] in {TABLE.name}, and run this again."
            )
        previous = max((each for each in known if Version(each) < Version(version)), key=Version)
        end = text.index("\n", text.index(f'{{ version = "{previous}",')) + 1
        row = f'    {{ version = "{version}", date = {day}, pythons = "{pythons}" }},\n'
        text = with_wheels(text[:end] + row + text[end:], version, pythons, index)
        known.append(version)
        print(f"Added {version}. Prove it with `nox -s releases -- {version}`.")
    return text


def update_releases() -> None:
    index = {name: package_index.wheels(name) for name in ("tensorflow", "tensorflow-cpu")}
    text = with_releases(TABLE.read_text(encoding="utf-8"), index, date.today())
    TABLE.write_text(text, encoding="utf-8")
    importlib.reload(releases)  # It keeps the table that it has read.


def main(arguments: Sequence[str] | None = None) -> None:
    updates: dict[str, Callable[[], object]] = {
        "releases": update_releases,
        "companions": companions.update,
        "names": names.update,
        "gpus": gpu_builds.update,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=updates, help="one table; default: all")
    only = parser.parse_args(arguments).only
    for name in [only] if only else updates:
        print(f"Updating the table of {name}.", flush=True)
        updates[name]()


if __name__ == "__main__":
    main()

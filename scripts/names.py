"""Brings the table of names up to date from the real wheels, or compares it with real imports.

Only the releases that the table lacks are read. Nothing is installed: each wheel is downloaded,
read as a zip file and deleted.
"""

from __future__ import annotations

import argparse
import gzip
import json
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from scripts import names_imports, names_modules
from scripts.names_wheels import Contents, Downloader
from tfrecipes.model import minor, version_tuple
from tfrecipes.model.requirements import project_name
from tfrecipes.tables import name_table, releases
from tfrecipes.tables.name_table import Table

#: The entries of each module of one release.
Column = Mapping[str, set[str]]
Download = Callable[[str, str], Contents]
#: The Keras releases that no TensorFlow installs. Later ones come from TensorFlow's metadata.
SEPARATE_KERAS = ("2.0.9", "2.1.6", "2.2.4", "2.2.5", "2.3.1", "2.4.3")
FIRST_TF_KERAS = (2, 14)
SIZE_LIMIT = 1_000_000


def update(
    *, everything: bool = False, path: Path = name_table.PATH, download: Download | None = None
) -> list[str]:
    """Read the releases that the stored table lacks, or all of them. Return the new columns."""
    columns: dict[str, Column] = {}
    own_keras: dict[str, str] = {}
    if path.exists() and not everything:
        table = Table.read(path)
        columns, own_keras = unpack(table), table.own_keras
    before = set(columns)
    with Downloader() as downloader:
        for name, column in _read_missing(columns, own_keras, download or downloader.read):
            print(f"Read {name}: {len(column)} modules.", flush=True)
            columns[name] = column
    added = [name for name in columns if name not in before]
    if added:
        # A later patch replaces the earlier one of its minor.
        current = set(_last_patches())
        for version in set(own_keras) - current:
            del own_keras[version]
        stale = {x for x in columns if x.startswith("tensorflow ") and x.split()[1] not in current}
        write(path, {x: columns[x] for x in columns if x not in stale}, own_keras)
        name_table.stored.cache_clear()
    return added


def _last_patches() -> list[str]:
    return list({minor(version): version for version in releases.versions()}.values())


def _read_missing(
    columns: Mapping[str, Column], own_keras: dict[str, str], download: Download
) -> Iterator[tuple[str, Column]]:
    """Yield the missing columns. The caller adds each to `columns` before it asks for the next."""

    def lacks(project: str, series: str) -> bool:
        return not any(name.startswith(f"{project} {series}.") for name in columns)

    for version in _last_patches():
        if f"tensorflow {version}" in columns:
            continue
        python = releases.pythons(version)[-1]
        package = next(
            x.package for x in releases.cpu_wheels("linux", "x86_64") if x.version == version
        )
        wheel = download(f"{package}=={version}", python)
        files = dict(wheel.files)
        for project in ("tensorflow-estimator", "keras", "keras-nightly"):
            if project in wheel.requires:
                other = download(_requirement(project, wheel, version), python)
                if project == "tensorflow-estimator":
                    files.update(other.files)
                    continue
                own_keras[version] = other.version
                if f"keras {other.version}" not in columns:
                    yield f"keras {other.version}", names_modules.entries(other.files)
        keras_3 = version_tuple(own_keras.get(version, "")) >= (3,)
        yield f"tensorflow {version}", names_modules.entries(files, keras_3=keras_3)
        if version_tuple(version) >= FIRST_TF_KERAS and lacks("tf-keras", minor(version)):
            legacy = download(f"tf-keras<{version_tuple(version)[0]}.{_next(version)}", python)
            if f"tf-keras {legacy.version}" not in columns:
                yield f"tf-keras {legacy.version}", names_modules.entries(legacy.files)
    newest = max(own_keras.values(), key=version_tuple, default="")
    later = range(_next(newest)) if newest.startswith("3.") else ()
    wanted = [version for version in SEPARATE_KERAS if f"keras {version}" not in columns]
    for version in wanted + [f"3.{n}.*" for n in later if lacks("keras", f"3.{n}")]:
        keras = download(f"keras=={version}", releases.all_pythons()[-1])
        yield f"keras {keras.version}", names_modules.entries(keras.files)


def _next(version: str) -> int:
    return version_tuple(version)[1] + 1


def _requirement(project: str, wheel: Contents, version: str) -> str:
    """Return what the release requires of a project, narrowed by the limits that `setup` adds."""
    limits = (
        re.sub(r"^[\w-]+", "", bound.text)
        for bound in releases.bounds(version)
        if project_name(bound.text) == project
    )
    return project + ",".join(filter(None, [wheel.requires[project], *limits]))


def unpack(table: Table) -> dict[str, Column]:
    columns: list[dict[str, set[str]]] = [defaultdict(set) for _ in table.columns]
    for module, groups in table.modules.items():
        for mask, entries in groups.items():
            for number, column in enumerate(columns):
                if int(mask, 16) >> number & 1:
                    column[module].update(entries.split())
    return dict(zip(table.columns, columns))


def write(path: Path, columns: Mapping[str, Column], own_keras: Mapping[str, str]) -> None:
    """Store the table. The same columns always give the same contents."""
    order = sorted(columns, key=lambda name: (name.split()[0], version_tuple(name.split()[1])))
    masks: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for number, name in enumerate(order):
        for module, entries in columns[name].items():
            for entry in entries:
                masks[module][entry] |= 1 << number
    modules = {}
    # Copies of a module end in the same name. As neighbours, they compress to almost nothing.
    for module in sorted(masks, key=lambda name: name.split(".")[::-1]):
        groups = defaultdict(list)
        for entry, mask in sorted(masks[module].items()):
            groups[f"{mask:x}"].append(entry)
        modules[module] = {mask: " ".join(entries) for mask, entries in groups.items()}
    data = {
        "format": name_table.FORMAT,
        "columns": order,
        "own_keras": dict(sorted(own_keras.items())),
        "modules": modules,
    }
    draft = path.with_suffix(".new")
    draft.write_bytes(gzip.compress(json.dumps(data, separators=(",", ":")).encode(), mtime=0))
    draft.replace(path)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--all", action="store_true", help="read every release again")
    mode.add_argument(
        "--compare", metavar="PYTHON", type=Path, help="compare with what this Python can import"
    )
    options = parser.parse_args(arguments)
    if options.compare:
        return 0 if names_imports.compare(options.compare) else 1
    added = update(everything=options.all)
    size = name_table.PATH.stat().st_size
    print(f"Added {len(added)} releases. The table takes {size:,} of {SIZE_LIMIT:,} bytes.")
    return 0 if size < SIZE_LIMIT else 1


if __name__ == "__main__":
    sys.exit(main())

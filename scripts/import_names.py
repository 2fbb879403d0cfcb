"""Compares the table of import names with the file lists of real packages on this machine.

Name folders that hold wheels or installed packages, at any depth. Nothing is downloaded, so an
entry whose distribution is in none of them counts as not checked.
"""

from __future__ import annotations

import argparse
import re
import sys
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from tfrecipes.tables import import_names


def file_lists(folder: Path, wanted: set[str]) -> Iterator[tuple[str, list[str]]]:
    for path in (*folder.rglob("*.whl"), *folder.rglob("*.dist-info")):
        name = canonicalize_name(path.name.partition("-")[0])
        if name not in wanted:
            continue
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as wheel:
                yield name, wheel.namelist()
        elif (path / "RECORD").is_file():
            yield name, (path / "RECORD").read_text("utf-8").splitlines()


def has_module(files: list[str], module: str) -> bool:
    path = re.compile(rf"([^/]+\.data/(pure|plat)lib/)?{module.replace('.', '/')}[/.]")
    return any(map(path.match, files))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    modules = defaultdict(list)
    for module, providers in import_names.table().items():
        for provider in providers:
            modules[provider].append(module)
    # One release that has the module is enough, because modules come and go.
    found: dict[tuple[str, str], bool] = defaultdict(bool)
    for folder in parser.parse_args().folders:
        for name, files in file_lists(folder, set(modules)):
            for module in modules[name]:
                found[module, name] |= has_module(files, module)
    wrong = sorted(pair for pair, right in found.items() if not right)
    for module, name in wrong:
        print(f"{name} has no module {module}")
    unchecked = sorted(modules.keys() - {name for _, name in found})
    print(f"Not checked: {' '.join(unchecked)}")
    total = sum(map(len, modules.values()))
    print(f"{len(found) - len(wrong)} right, {len(wrong)} wrong, {total - len(found)} not checked")
    return int(bool(wrong) or not found)


if __name__ == "__main__":
    sys.exit(main())

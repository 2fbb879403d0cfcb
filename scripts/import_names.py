"""Compares the table of import names with the file lists of real packages.

Name folders that hold wheels or installed packages, at any depth. With `--index`, name
distributions to read from the package index. Only the list of a wheel is downloaded, but a source
archive comes whole. An entry whose distribution is in neither counts as not checked.
"""

from __future__ import annotations

import argparse
import io
import json
import re
import sys
import tarfile
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urljoin

from packaging.utils import canonicalize_name

from scripts import package_index
from tfrecipes.envs import pipconfig
from tfrecipes.fetch.client import Client
from tfrecipes.fetch.network import Patience, Route
from tfrecipes.system.work_context import QUIET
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


def index_lists(name: str) -> Iterator[list[str]]:
    """Yield the file lists of the newest wheel, the oldest one, and then the source archive."""
    releases = list(package_index.wheels(name).values())
    for files in releases[-1:] + releases[:-1][:1]:
        smallest = min(files, key=lambda file: file.size)
        with package_index.open_wheel(smallest) as wheel:
            yield wheel.namelist()
    if archive := newest_source(name):
        yield source_list(archive)


def newest_source(name: str) -> bytes:
    """Return the last source archive that the index lists; empty if there is none."""
    index = pipconfig.pip_settings().get("index-url", package_index.DEFAULT_INDEX)
    page = f"{index.rstrip('/')}/{name}/"
    client = Client(Patience(stall_seconds=180), Route(netrc=True), QUIET.reporter)
    body, _ = client.read(page, {"Accept": "application/vnd.pypi.simple.v1+json"})
    for file in reversed(json.loads(body)["files"]):
        if file["filename"].endswith((".tar.gz", ".zip")) and not file.get("yanked"):
            archive, _ = client.read(urljoin(page, file["url"]), {})
            return archive
    return b""


def source_list(archive: bytes) -> list[str]:
    """Return the paths in a source archive, without its top folder and any `src`."""
    if zipfile.is_zipfile(io.BytesIO(archive)):
        with zipfile.ZipFile(io.BytesIO(archive)) as zipped:
            paths = zipped.namelist()
    else:
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            paths = tar.getnames()
    # Only code counts, or `keras_rl.egg-info` would pass for a module.
    code = [path for path in paths if path.endswith((".py", ".pyx"))]
    return [path.partition("/")[2].removeprefix("src/") for path in code]


def has_module(files: list[str], module: str) -> bool:
    path = re.compile(rf"([^/]+\.data/(pure|plat)lib/)?{module.replace('.', '/')}[/.]")
    return any(map(path.match, files))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--index", nargs="+", default=[], metavar="NAME", type=canonicalize_name)
    options = parser.parse_args()
    modules = defaultdict(list)
    for module, providers in import_names.table().items():
        for provider in providers:
            modules[provider].append(module)
    if unknown := set(options.index) - modules.keys():
        parser.error(f"the table has no {', '.join(sorted(unknown))}")
    # One release that has the module is enough, because modules come and go.
    found: dict[tuple[str, str], bool] = defaultdict(bool)
    for folder in options.folders:
        for name, files in file_lists(folder, set(modules)):
            for module in modules[name]:
                found[module, name] |= has_module(files, module)
    for name in options.index:
        for files in index_lists(name):
            for module in modules[name]:
                found[module, name] |= has_module(files, module)
            if all(found[module, name] for module in modules[name]):
                break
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

"""The calls to py-rattler, run as a child process: its threads cannot be interrupted otherwise.

The one argument is the path of a JSON request. The answer is JSON on standard output.
"""

from __future__ import annotations

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

import rattler


async def solve(request: dict[str, Any]) -> list[list[str]]:
    """Return the packages that satisfy the specs, each as the fields of a line in a lock."""
    virtual = [_virtual_package(name, value) for name, value in request["virtual"].items()]
    records = await rattler.solve(
        [os.environ[request["channel_variable"]]],
        request["specs"],
        gateway=rattler.Gateway(cache_dir=Path(request["cache"])),
        platforms=[request["subdir"], "noarch"],
        virtual_packages=virtual,
    )
    return [_lock_fields(record) for record in records]


def _virtual_package(name: str, value: str) -> rattler.GenericVirtualPackage:
    version = value
    build = "0"
    if name == "__archspec":  # A CPU's name is its build.
        version = "1"
        build = value
    build_type: Any = getattr(rattler, "BuildString", str)  # The py-rattler for 3.9 takes text.
    return rattler.GenericVirtualPackage(
        rattler.PackageName(name), rattler.Version(version), build_type(build)
    )


def _lock_fields(record: rattler.RepoDataRecord) -> list[str]:
    extension = "conda" if record.file_name.endswith(".conda") else "tar.bz2"
    sha256 = record.sha256 or b""
    return [
        record.name.normalized,
        str(record.version),
        str(record.build),
        record.subdir,
        extension,
        sha256.hex(),
    ]


async def link(request: dict[str, Any]) -> None:
    """Install package files that are already on disk and verified."""
    records = []
    channel = rattler.Channel("conda-forge").base_url
    for file, sha256 in request["files"].items():
        path = Path(file)
        index = rattler.IndexJson.from_package_archive(path)
        package = rattler.PackageRecord(
            index.name,
            str(index.version),
            index.build,
            index.build_number,
            index.subdir or "noarch",
            noarch=_noarch_kind(index),
            depends=index.depends,
            constrains=index.constrains,
            sha256=bytes.fromhex(sha256),
            size=path.stat().st_size,
        )
        records.append(rattler.RepoDataRecord(package, path.name, path.as_uri(), channel))
    # Windows has its own layout, and no path is pasted into its binaries.
    is_windows = any(record.subdir == "win-64" for record in records)
    await rattler.install(
        records,
        request["prefix"],
        cache_dir=Path(request["scratch"]),
        platform=rattler.Platform("win-64") if is_windows else None,
        show_progress=False,
    )


def _noarch_kind(index: rattler.IndexJson) -> Any:
    """Tell a package for any Python, which goes into site-packages, from one of plain files."""
    if index.subdir != "noarch":
        return None
    dependencies = [spec.split()[0] for spec in index.depends]
    return "python" if "python" in dependencies else "generic"


def main() -> None:
    request = json.loads(Path(sys.argv[1]).read_bytes())
    status = 0
    try:
        work = solve if request["do"] == "solve" else link
        answer: object = asyncio.run(work(request))
        print(json.dumps(answer), flush=True)
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        status = 1
    os._exit(status)  # rattler's threads can crash an interpreter that shuts down under them.


if __name__ == "__main__":
    main()

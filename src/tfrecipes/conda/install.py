"""Installing from conda-forge, with no conda: Pythons, compilers and whole environments."""

from __future__ import annotations

import json
import platform
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

from tfrecipes.conda.channel import VARIABLE, channel_url
from tfrecipes.conda.locks import CondaPackage, find_lock, read_lock
from tfrecipes.conda.paths import fix_quotes, gather_dlls, quote_build_flags
from tfrecipes.envs import records as record
from tfrecipes.envs.records import CONDA_MARK
from tfrecipes.model import BadInput, CondaLock, StepFailed, Unsupported
from tfrecipes.model.machine import arch_name
from tfrecipes.system import process
from tfrecipes.system.home import PACKAGE, cache
from tfrecipes.system.stamps import snapshot, unchanged
from tfrecipes.system.storage import exclusive, key_of, read_json, write_json
from tfrecipes.system.work_context import QUIET, Reporter, WorkContext

#: conda's name for each platform.
SUBDIRS = {
    "linux-x86_64": "linux-64",
    "linux-arm64": "linux-aarch64",
    "macos-x86_64": "osx-64",
    "macos-arm64": "osx-arm64",
    "windows-x86_64": "win-64",
}
#: The virtual packages that every system of a kind has.
_KERNELS = {
    "linux": {"__unix": "0", "__linux": "3.10"},
    "macos": {"__unix": "0"},
    "windows": {"__win": "10"},
}
#: Packages that embed their install path reserve this many bytes for it.
_LONGEST_PREFIX = 255


def this_platform() -> str:
    """Return the `SUBDIRS` key of this machine's hardware, even if this process is emulated."""
    system = {"darwin": "macos", "win32": "windows"}.get(sys.platform, sys.platform)
    arch = arch_name(platform.machine())
    query = ["/usr/sbin/sysctl", "-n", "hw.optional.arm64"]  # That folder is not on every PATH.
    if system == "macos" and (process.ask(query) or "")[:1] == "1":
        arch = "arm64"
    return f"{system}-{arch}"


def is_whole(prefix: Path) -> bool:
    """Return whether an install into `prefix` finished."""
    return read_json(prefix / CONDA_MARK).get("prefix") == str(prefix.resolve())


def holds(prefix: Path, packages: Sequence[CondaPackage]) -> bool:
    """Return whether exactly these packages were installed in `prefix`."""
    return read_json(prefix / CONDA_MARK).get("packages") == _key(packages)


def install_python(
    version: str,
    prefix: Path,
    ctx: WorkContext = QUIET,
    *,
    target: str = "",
) -> Path:
    """Return the interpreter of CPython `X.Y` in `prefix`, installing it if missing or damaged.

    `target` is a key of `SUBDIRS`, by default this machine's.
    """
    target = target or this_platform()
    fix = f"Install Python {version} yourself and put it on PATH, or choose another with --python."
    if target not in SUBDIRS:
        raise Unsupported(f"conda-forge has no Python for {target}.", fix)
    if target == "macos-arm64" and version == "3.7":
        raise Unsupported(
            "Python 3.7 was never released for Apple silicon, and conda-forge has no build of it.",
            "Choose --python 3.8 or later.",
        )
    python = prefix / ("python.exe" if target.startswith("windows") else f"bin/python{version}")
    with exclusive(prefix.resolve(), ctx.reporter.status):
        # Virtualenvs depend on this prefix, so a newer lock is no reason to replace it.
        if not (python.exists() and _intact(prefix)):
            ctx.reporter.note(f"Installing Python {version} from conda-forge.")
            if lock := find_lock(CondaLock("python", f"py{version}-{target}")):
                packages = read_lock(lock).packages
            else:
                ctx.reporter.status(f"Looking for Python {version} on conda-forge")
                specs = [f"python {version}.* *_cp*"]
                packages = solve(specs, target, _this_system(), ctx=ctx, fix=fix)
            _make(prefix, packages, ctx)
        elif mended := quote_build_flags(prefix.resolve()):  # An earlier release installed it.
            mark = read_json(prefix / CONDA_MARK)
            mark["files"].update(snapshot(prefix, mended))
            write_json(prefix / CONDA_MARK, mark)
    return python


def install(
    packages: Sequence[CondaPackage],
    prefix: Path,
    ctx: WorkContext = QUIET,
    *,
    again: bool = False,
) -> None:
    """Install these packages in `prefix`, unless they are there intact and `again` is false."""
    with exclusive(prefix.resolve(), ctx.reporter.status):
        if again or not (holds(prefix, packages) and _intact(prefix)):
            _make(prefix, packages, ctx)


def solve(
    specs: Sequence[str],
    target: str,
    system: Mapping[str, str],
    *,
    ctx: WorkContext = QUIET,
    fix: str = "",
) -> tuple[CondaPackage, ...]:
    """Return the packages that satisfy `specs`. `system` gives virtual ones like `__glibc`."""
    kernel = _KERNELS[target.partition("-")[0]]
    request = {
        "do": "solve",
        "specs": list(specs),
        "subdir": SUBDIRS[target],
        "virtual": {**kernel, **system},
        "cache": str(cache("conda-index")),
        "channel_variable": VARIABLE,  # The URL may hold a token, so it stays off the disk.
    }
    what = f"Could not solve for {target} from conda-forge"
    answer = _ask_worker(request, what, fix, ctx, {VARIABLE: channel_url()})
    return tuple(sorted(CondaPackage(*fields) for fields in answer))


def download(packages: Sequence[CondaPackage], ctx: WorkContext) -> dict[CondaPackage, Path]:
    """Download the packages, and return each one's file in the download cache."""
    from tfrecipes.fetch.downloads import fetch

    channel, files = channel_url(), {}
    for done, package in enumerate(packages):
        ctx.reporter.progress(done, len(packages))
        url = f"{channel}/{package.subdir}/{package.file_name}"
        files[package] = fetch(url, package.sha256, ctx=replace(ctx, reporter=_NoBar(ctx.reporter)))
    return files


class _NoBar(Reporter):
    """Keeps one file's progress from replacing that of the whole set."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter

    def status(self, text: str) -> None:
        self._reporter.status(text)

    def note(self, text: str) -> None:
        self._reporter.note(text)


def _this_system() -> dict[str, str]:
    if sys.platform == "darwin":
        version = process.ask(["sw_vers", "-productVersion"], env={"SYSTEM_VERSION_COMPAT": "0"})
        return {"__osx": (version or platform.mac_ver()[0]).strip()}
    library, version = platform.libc_ver()
    return {"__glibc": version} if library == "glibc" else {}


def _key(packages: Sequence[CondaPackage]) -> str:
    return key_of(sorted(map(astuple, packages)))


def _intact(prefix: Path) -> bool:
    return is_whole(prefix) and unchanged(prefix, read_json(prefix / CONDA_MARK).get("files"))


def _make(prefix: Path, packages: Sequence[CondaPackage], ctx: WorkContext) -> None:
    prefix = prefix.resolve()  # Packages embed this path, so they cannot be staged elsewhere.
    if len(bytes(prefix)) > _LONGEST_PREFIX:
        raise BadInput(
            f"conda packages cannot live at a path of over {_LONGEST_PREFIX} bytes: {prefix}",
            "Choose a shorter TFRECIPES_HOME or --env.",
        )
    if _content(prefix) and not (prefix / CONDA_MARK).exists():
        raise BadInput(
            f"{prefix} holds files that tfrecipes did not put there.",
            "conda packages need an empty folder. Name another, or move those files away.",
        )
    files = download(packages, ctx)
    write_json(prefix / CONDA_MARK, {})
    for path in _content(prefix):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
    ctx.reporter.status(f"Unpacking {len(packages)} conda packages")
    # Files are linked from here. A shared folder would carry damage from one prefix to the next.
    scratch = prefix / ".unpacking"
    request = {
        "do": "link",
        "files": {str(path): package.sha256 for package, path in files.items()},
        "prefix": str(prefix),
        "scratch": str(scratch),
    }
    try:
        _ask_worker(request, f"Could not install conda packages into {prefix}", "", ctx)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    records = (json.loads(path.read_bytes()) for path in prefix.glob("conda-meta/*.json"))
    entries = [entry for record in records for entry in record["paths_data"]["paths"]]
    pasted_into = {entry["_path"] for entry in entries if entry.get("prefix_placeholder")}
    fix_quotes(prefix, pasted_into)
    quote_build_flags(prefix)
    gather_dlls(prefix)
    names = (entry["_path"] for entry in entries if not entry["_path"].endswith(".pyc"))
    content = {"prefix": str(prefix), "packages": _key(packages), "files": snapshot(prefix, names)}
    write_json(prefix / CONDA_MARK, content)


def _content(prefix: Path) -> list[Path]:
    """List what is in `prefix`, except our own records and partly written copies of them."""
    paths = prefix.iterdir() if prefix.exists() else ()
    return [path for path in paths if CONDA_MARK not in path.name and record.FILE not in path.name]


def _ask_worker(
    request: Mapping[str, object],
    failure: str,
    fix: str,
    ctx: WorkContext,
    env: Mapping[str, str] | None = None,
) -> Any:
    with tempfile.TemporaryDirectory(prefix="tfrecipes-") as scratch:
        write_json(Path(scratch, "request.json"), request)
        done = process.run(
            [sys.executable, "-m", "tfrecipes.conda.worker", "request.json"],
            env={"PYTHONPATH": str(PACKAGE.parent), **(env or {})},
            cwd=Path(scratch),
            log=ctx.log,
            capture=True,
            check=False,
        )
    if not done.ok:
        raise StepFailed(f"{failure}:\n{done.last_lines(30) or done.ending}", fix, log=ctx.log)
    return json.loads(done.stdout)

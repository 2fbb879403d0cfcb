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
from tfrecipes.envs import records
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
    if system == "macos":
        # /usr/sbin is not on every PATH.
        has_arm64 = process.ask(["/usr/sbin/sysctl", "-n", "hw.optional.arm64"]) or ""
        if has_arm64.startswith("1"):
            arch = "arm64"
    return f"{system}-{arch}"


def is_whole(prefix: Path) -> bool:
    """Return whether an install into `prefix` finished."""
    return read_json(prefix / CONDA_MARK).get("prefix") == str(prefix.resolve())


def holds(prefix: Path, packages: Sequence[CondaPackage]) -> bool:
    """Return whether exactly these packages were installed in `prefix`."""
    return read_json(prefix / CONDA_MARK).get("packages") == _packages_key(packages)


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
    if target.startswith("windows"):
        python = prefix / "python.exe"
    else:
        python = prefix / f"bin/python{version}"

    with exclusive(prefix.resolve(), ctx.reporter.status):
        # Virtualenvs depend on this prefix, so a newer lock is no reason to replace it.
        if python.exists() and _is_intact(prefix):
            _mend_build_flags(prefix)
            return python

        ctx.reporter.note(f"Installing Python {version} from conda-forge.")
        if lock := find_lock(CondaLock("python", f"py{version}-{target}")):
            packages = read_lock(lock).packages
        else:
            ctx.reporter.status(f"Looking for Python {version} on conda-forge")
            specs = [f"python {version}.* *_cp*"]
            packages = solve(specs, target, _virtual_packages_here(), ctx=ctx, fix=fix)
        _fill_prefix(prefix, packages, ctx)
    return python


def _mend_build_flags(prefix: Path) -> None:
    """Quote the build flags of a Python that an earlier release installed without doing so."""
    changed = quote_build_flags(prefix.resolve())
    if not changed:
        return
    # Without new stamps, the next run would take the changed files for damage.
    mark = read_json(prefix / CONDA_MARK)
    mark["files"].update(snapshot(prefix, changed))
    write_json(prefix / CONDA_MARK, mark)


def install(
    packages: Sequence[CondaPackage],
    prefix: Path,
    ctx: WorkContext = QUIET,
    *,
    again: bool = False,
) -> None:
    """Install these packages in `prefix`, unless they are there intact and `again` is false."""
    with exclusive(prefix.resolve(), ctx.reporter.status):
        if again or not (holds(prefix, packages) and _is_intact(prefix)):
            _fill_prefix(prefix, packages, ctx)


def solve(
    specs: Sequence[str],
    target: str,
    system: Mapping[str, str],
    *,
    ctx: WorkContext = QUIET,
    fix: str = "",
) -> tuple[CondaPackage, ...]:
    """Return the packages that satisfy `specs`. `system` gives virtual ones like `__glibc`."""
    os_name = target.partition("-")[0]
    request = {
        "do": "solve",
        "specs": list(specs),
        "subdir": SUBDIRS[target],
        "virtual": {**_KERNELS[os_name], **system},
        "cache": str(cache("conda-index")),
        "channel_variable": VARIABLE,  # The URL may hold a token, so it stays off the disk.
    }
    failure = f"Could not solve for {target} from conda-forge"
    answer = _ask_worker(request, failure, fix, ctx, {VARIABLE: channel_url()})
    return tuple(sorted(CondaPackage(*fields) for fields in answer))


def download(packages: Sequence[CondaPackage], ctx: WorkContext) -> dict[CondaPackage, Path]:
    """Download the packages, and return each one's file in the download cache."""
    from tfrecipes.fetch.downloads import fetch

    channel = channel_url()
    without_bar = replace(ctx, reporter=_NoBar(ctx.reporter))
    files = {}
    for done, package in enumerate(packages):
        ctx.reporter.progress(done, len(packages))
        url = f"{channel}/{package.subdir}/{package.file_name}"
        files[package] = fetch(url, package.sha256, ctx=without_bar)
    return files


class _NoBar(Reporter):
    """Keeps one file's progress from replacing that of the whole set."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter

    def status(self, text: str) -> None:
        self._reporter.status(text)

    def note(self, text: str) -> None:
        self._reporter.note(text)


def _virtual_packages_here() -> dict[str, str]:
    """Return the version of this machine's macOS or glibc, as the solver takes it."""
    if sys.platform == "darwin":
        # Without this variable, an old program is told that macOS 11 and later are 10.16.
        version = process.ask(["sw_vers", "-productVersion"], env={"SYSTEM_VERSION_COMPAT": "0"})
        return {"__osx": (version or platform.mac_ver()[0]).strip()}
    library, version = platform.libc_ver()
    if library == "glibc":
        return {"__glibc": version}
    return {}


def _packages_key(packages: Sequence[CondaPackage]) -> str:
    return key_of(sorted(astuple(package) for package in packages))


def _is_intact(prefix: Path) -> bool:
    """Return whether an install finished, and none of its files has changed since."""
    return is_whole(prefix) and unchanged(prefix, read_json(prefix / CONDA_MARK).get("files"))


def _fill_prefix(prefix: Path, packages: Sequence[CondaPackage], ctx: WorkContext) -> None:
    """Replace whatever we installed in `prefix` with these packages."""
    prefix = prefix.resolve()  # Packages embed this path, so they cannot be staged elsewhere.
    _check_prefix(prefix)
    files = download(packages, ctx)

    # An empty mark says that the folder is ours, and that the install has not finished.
    write_json(prefix / CONDA_MARK, {})
    for path in _content(prefix):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()

    ctx.reporter.status(f"Unpacking {len(packages)} conda packages")
    _unpack(files, prefix, ctx)

    installed = _installed_files(prefix)
    holding_prefix = {entry["_path"] for entry in installed if entry.get("prefix_placeholder")}
    fix_quotes(prefix, holding_prefix)
    quote_build_flags(prefix)
    gather_dlls(prefix)

    # Python may write its bytecode again, which is no damage.
    watched = [entry["_path"] for entry in installed if not entry["_path"].endswith(".pyc")]
    mark = {
        "prefix": str(prefix),
        "packages": _packages_key(packages),
        "files": snapshot(prefix, watched),
    }
    write_json(prefix / CONDA_MARK, mark)


def _check_prefix(prefix: Path) -> None:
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


def _unpack(files: Mapping[CondaPackage, Path], prefix: Path, ctx: WorkContext) -> None:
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


def _installed_files(prefix: Path) -> list[dict[str, Any]]:
    """Return the entry that `conda-meta` has for each file of each package."""
    entries = []
    for path in prefix.glob("conda-meta/*.json"):
        package = json.loads(path.read_bytes())
        entries += package["paths_data"]["paths"]
    return entries


def _content(prefix: Path) -> list[Path]:
    """List what is in `prefix`, except our own records and partly written copies of them."""
    if not prefix.exists():
        return []
    content = []
    for path in prefix.iterdir():
        is_record = CONDA_MARK in path.name or records.FILE in path.name
        if not is_record:
            content.append(path)
    return content


def _ask_worker(
    request: Mapping[str, object],
    failure: str,
    fix: str,
    ctx: WorkContext,
    env: Mapping[str, str] | None = None,
) -> Any:
    """Send a request to `worker.py`, and return its answer. `failure` begins the error."""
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

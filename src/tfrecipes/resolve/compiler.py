"""Compiling a `.in` file to its hashed lock.

pip-tools chooses the versions for the platform that it runs on, and uv for any other. The hashes of
a lock for one platform come from the index, because both tools would hash every platform's files.
"""

from __future__ import annotations

import re
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from packaging.tags import platform_tags

from tfrecipes.envs import installer, pipconfig
from tfrecipes.envs.payload import scratch_folder
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.records import read_entries
from tfrecipes.machines.pythons import ensure_python
from tfrecipes.model import Problem, Requirement, StepFailed, version_tuple
from tfrecipes.model.requirements import blocks, entries
from tfrecipes.model.targets import ANY, Target
from tfrecipes.resolve.check import prove_pins, resolver_for
from tfrecipes.resolve.index import Index, Published
from tfrecipes.resolve.resolver import NoSolution, applies, tidy, wheels_only
from tfrecipes.resolve.sources import Source
from tfrecipes.system import process
from tfrecipes.system.home import cache, shipped_content
from tfrecipes.system.storage import exclusive, file_sha256, write_atomically
from tfrecipes.system.work_context import WorkContext

#: `python -m piptools` would import pip-sync too, which fails with the pip of Python 3.7.
_PIP_COMPILE = "from piptools.scripts.compile import cli; cli()"
_PIP_TOOLS_FLAGS = (
    "--resolver=backtracking",
    "--allow-unsafe",
    "--strip-extras",
    "--no-header",
    "--no-emit-index-url",
    "--no-emit-find-links",
    "--no-emit-trusted-host",
    "--no-emit-options",
    "--quiet",
)
#: PEP 600 lets a module named `_manylinux` tell pip which glibc to choose wheels for.
_MANYLINUX = "def manylinux_compatible(major, minor, arch):\n    return (major, minor) <= {}\n"
_LOOSEN = "Loosen the bound, or name a package that has no wheel in the lock's from_source."
#: The platforms on which an `any` lock is taken to be used.
_PLATFORMS = ("linux-x86_64", "linux-arm64", "macos11-x86_64", "macos11-arm64", "windows-x86_64")


def compile_lock(source: Source, *, upgrade: bool, ctx: WorkContext) -> bool:
    """Write the lock and return whether it changed. Versions are kept unless `upgrade` is set."""
    before = source.lock.read_bytes() if source.lock.is_file() else b""
    prefer = []
    if before and not upgrade:
        prefer = [entry.text for entry in read_entries(source.lock)]

    if source.platform == ANY:
        pins = _compile_universal(source, prefer, ctx)
    elif _pip_resolves_for(source.target()):
        pins = _with_hashes(_compile_with_pip_tools(source, prefer, ctx), source, ctx)
    else:
        pins = _with_hashes(_compile_with_uv(source, prefer, ctx), source, ctx)

    if source.generated:
        write_atomically(source.path, source.generated)
    text = source.header().text() + pins
    write_atomically(source.lock, text)
    return text.encode() != before


def _compile_universal(source: Source, prefer: list[str], ctx: WorkContext) -> str:
    """Return hashed pins for every platform, and only such as `lock --check` will accept."""
    pins = resolver_for(source, ctx).resolve(source.requirements(), prefer=prefer)
    pinned = entries(pins)
    _check_oldest_python(source, pinned, ctx)
    fix = f"Limit that package in {source.path}, or make the lock for a later Python."
    prove_pins(source, pinned, fix, ctx)
    return pins


def _check_oldest_python(source: Source, pinned: list[Requirement], ctx: WorkContext) -> None:
    """Raise `StepFailed` for the pins that have no file for the lock's own Python.

    Where a package declares no Requires-Python, uv is content with wheels for later Pythons.
    """
    python = source.python
    targets = [Target.of(python, platform).on_latest_system() for platform in _PLATFORMS]
    index = Index(ctx=ctx)
    index.prefetch(entry.name for entry in pinned)
    problems = []
    for entry in pinned:
        needed_on = [target for target in targets if applies(entry, target)]
        if not needed_on or not entry.version:
            continue
        release = index.release(entry.name, entry.version)
        if release is None or _installs_on_any(release, needed_on):
            continue
        usable = [each for each in index.versions(entry.name) if _installs_on_any(each, needed_on)]
        if usable:
            line = f'{entry.name}<={usable[-1].version}; python_version == "{python}"'
            fix = f"Add `{line}` with its reason to {source.path}"
        else:
            marker = f'; python_version > "{python}"'
            fix = f"Put `{marker}` after the line that brings it in, in {source.path}"
        problems.append(
            Problem(
                f"{source.name}: {entry.name} {entry.version} has no wheel for Python {python}.",
                f"{fix}, or make the lock for a later Python.",
            )
        )
    if problems:
        raise StepFailed.of(problems)


def _installs_on_any(release: Published, targets: list[Target]) -> bool:
    return any(release.has_wheel(target) or release.has_source(target.python) for target in targets)


def _compile_with_uv(source: Source, prefer: list[str], ctx: WorkContext) -> str:
    resolver = replace(resolver_for(source, ctx), flags=wheels_only(source.from_source))
    try:
        return resolver.resolve(source.requirements(), prefer=prefer, hashes=False)
    except NoSolution as error:
        cause = f"uv found no lock for {source.name}.\n{error}"
        raise StepFailed(cause, _LOOSEN, log=ctx.log) from error


def _pip_resolves_for(target: Target) -> bool:
    """Return whether pip on this machine can choose the wheels that it would on the target."""
    if target.os == "macos":  # pip cannot be told to resolve for an older macOS.
        return False
    return target.pip_platforms[0] in platform_tags()


def _compile_with_pip_tools(source: Source, prefer: list[str], ctx: WorkContext) -> str:
    target = source.target()
    command: list[str | Path] = [pip_tools(source.python, ctx), "-c", _PIP_COMPILE]
    command += [*_PIP_TOOLS_FLAGS, f"--pip-args={' '.join(wheels_only(source.from_source))}"]
    command += ["--cache-dir=cache", "-o", "lock.txt", "wanted.in"]
    usual = pipconfig.pip_variables()
    servers_only = _without_local_places(usual)
    ctx.reporter.status(f"Resolving {source.name} with pip-tools")
    with scratch_folder() as scratch:
        (scratch / "wanted.in").write_text("\n".join(source.requirements()), encoding="utf-8")
        # pip-tools keeps the versions in its output file where it can.
        (scratch / "lock.txt").write_text("\n".join(prefer), encoding="utf-8")
        if target.os == "linux":  # `python -c` finds the module in the working folder.
            glibc = version_tuple(target.system)[:2]
            (scratch / "_manylinux.py").write_text(_MANYLINUX.format(glibc), encoding="utf-8")

        done = process.run(command, env=servers_only, cwd=scratch, log=ctx.log, check=False)
        if not done.ok and servers_only != usual:  # A private package may be in a folder alone.
            done = process.run(command, env=usual, cwd=scratch, log=ctx.log, check=False)
        if not done.ok:
            errors = re.findall(r"(?m)^\s*ERROR: (.{1,300})", done.tail)
            said = "\n".join([*errors[-3:], done.last_lines(1)[:600]])
            cause = f"pip-tools found no lock for {source.name}.\n{said}"
            raise StepFailed(cause, _LOOSEN, log=ctx.log)
        return tidy((scratch / "lock.txt").read_text(encoding="utf-8"))


def _without_local_places(variables: Mapping[str, str | None]) -> dict[str, str | None]:
    """Return pip's variables without this machine's folders, whose files others cannot get."""
    changed = dict(variables)
    for name in ("PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS"):
        if places := variables.get(name):
            servers = [place for place in places.split() if place.startswith("http")]
            changed[name] = " ".join(servers) or None
    return changed


def _with_hashes(pins: str, source: Source, ctx: WorkContext) -> str:
    """Return the pins with the hashes of their files under each."""
    servers = Index(ctx=ctx, servers_only=True)
    servers.prefetch(entry.name for entry in entries(pins))
    everywhere = Index(ctx=ctx)
    text = ""
    for block in blocks(pins):
        pinned = entries(block)
        if not pinned:  # This is a comment or an empty line.
            text += block
            continue
        entry = pinned[0]
        hashes = _hashes(entry, source, servers) or _hashes(entry, source, everywhere)
        if not hashes:
            cause = f"{source.name}: the index has no file of {entry.text} for {source.platform}."
            raise StepFailed(cause, _LOOSEN)
        lines = [entry.text, *(f"    --hash=sha256:{digest}" for digest in sorted(hashes))]
        comments = block.partition("\n")[2]
        text += " \\\n".join(lines) + "\n" + comments
    return text


def _hashes(entry: Requirement, source: Source, index: Index) -> set[str]:
    """Return the hashes that a pin needs, or none if it has no file for the target itself.

    Wheels for a later macOS or glibc count too. An installer takes the newest wheel that its system
    can run, and only an index that lists hashes lets it pass over one that the lock lacks.
    """
    release = index.release(entry.name, entry.version) if entry.version else None
    if release is None:
        return set()
    target = source.target()
    archives = []
    if entry.name in source.from_source:
        archives = [file for file in release.files if file.is_source_for(target.python)]
    if not archives and not release.has_wheel(target):
        return set()
    latest = target.on_latest_system()
    wheels = [file for file in release.files if file.is_wheel_for(latest)]
    hashes = set()
    for file in (*wheels, *archives):
        if digest := index.sha256(file):
            hashes.add(digest)
    return hashes


def pip_tools(python: str, ctx: WorkContext) -> Path:
    """Return an interpreter of this version that has the pinned pip and pip-tools."""
    lock = shipped_content() / "constraints" / "pip-tools" / "pip-tools.txt"
    prefix = Prefix(cache("pip-tools") / f"py{python}-{file_sha256(lock)[:12]}")
    ready = prefix.path / "ready"
    with exclusive(prefix.path, ctx.reporter.note):
        if not (ready.exists() and prefix.exists):
            shutil.rmtree(prefix.path, ignore_errors=True)
            installer.create_virtualenv(ensure_python(python, ctx), prefix.path, ctx)
            args = ["pip", "install", "--python", str(prefix.python), "--require-hashes"]
            installer.uv([*args, "-r", lock], ctx=ctx)
            ready.touch()
    return prefix.python

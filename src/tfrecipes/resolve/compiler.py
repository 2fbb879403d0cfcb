"""Compiling a `.in` file to its hashed lock, with pip-tools under the target's Python."""

from __future__ import annotations

import re
import shutil
from pathlib import Path

from tfrecipes.envs import installer
from tfrecipes.envs.payload import run_payload, scratch_folder
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.records import read_entries
from tfrecipes.machines.pythons import ensure_python
from tfrecipes.model import StepFailed
from tfrecipes.model.targets import ANY
from tfrecipes.resolve.resolver import Resolver, tidy
from tfrecipes.resolve.sources import Source
from tfrecipes.system.home import cache, shipped_content
from tfrecipes.system.storage import exclusive, file_sha256, write_atomically
from tfrecipes.system.work_context import WorkContext

_FLAGS = (
    "--resolver=backtracking --generate-hashes --allow-unsafe --strip-extras --no-header"
    " --no-emit-index-url --no-emit-find-links --no-emit-trusted-host --no-emit-options --quiet"
)


def compile_lock(source: Source, *, upgrade: bool, ctx: WorkContext) -> bool:
    """Write the lock and return whether it changed. Versions are kept unless `upgrade` is set."""
    before = source.lock.read_bytes() if source.lock.is_file() else b""
    entries = read_entries(source.lock) if before and not upgrade else []
    prefer = [entry.text for entry in entries]
    if source.platform == ANY:
        resolver = Resolver(source.python, None, public=True, ctx=ctx)
        pins = resolver.resolve(source.requirements(), prefer=prefer)
    else:
        pins = _pip_compile(source, prefer, ctx)
    if source.generated:
        write_atomically(source.path, source.generated)
    text = source.header().text() + pins
    write_atomically(source.lock, text)
    return text.encode() != before


def _pip_compile(source: Source, prefer: list[str], ctx: WorkContext) -> str:
    target = source.target()
    python = pip_tools(source.python, ctx)
    with scratch_folder() as scratch:
        (scratch / "wanted.in").write_text("\n".join(source.requirements()), encoding="utf-8")
        (scratch / "lock.txt").write_text("\n".join(prefer), encoding="utf-8")
        request = {
            "platforms": target.pip_platforms,
            "later_platforms": target.on_latest_system().pip_platforms,
            "markers": target.markers,
            "from_source": source.from_source,
            "cache": str(cache("wheel-metadata")),
            "arguments": [*_FLAGS.split(), "--cache-dir=cache", "-o", "lock.txt", "wanted.in"],
        }
        reply = run_payload(python, "pip_compile", request, cwd=scratch, ctx=ctx)
        if not (reply.data and reply.data["ok"]):
            errors = re.findall(r"(?m)^\s*ERROR: (.{1,300})", reply.done.tail)
            said = "\n".join([*errors[-3:], reply.failure[:600] if reply.error else ""]).strip()
            raise StepFailed(
                f"pip-tools found no lock for {source.name}.\n{said or reply.failure}",
                "Loosen the bound, or name a package that has no wheel in the lock's from_source.",
                log=ctx.log,
            )
        return tidy((scratch / "lock.txt").read_text(encoding="utf-8"))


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

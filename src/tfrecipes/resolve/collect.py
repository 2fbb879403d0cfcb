"""Downloading a lock's files for another machine, with pip and from the user's indexes."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from tfrecipes.envs import installer, pipconfig
from tfrecipes.envs.payload import scratch_folder
from tfrecipes.machines.pythons import ensure_python
from tfrecipes.model import Requirement
from tfrecipes.model.targets import Target
from tfrecipes.resolve.index import local_path
from tfrecipes.resolve.resolver import applies
from tfrecipes.resolve.tied_indexes import is_folder
from tfrecipes.system import native, process
from tfrecipes.system.credentials import expand
from tfrecipes.system.work_context import WorkContext

#: pip and uv fetch these to build a source archive that names no build tools of its own.
_BUILD_TOOLS = ("setuptools", "wheel")
#: pip's variable for each of uv's options that can be repeated.
_LISTS = {
    "--extra-index-url": "PIP_EXTRA_INDEX_URL",
    "--find-links": "PIP_FIND_LINKS",
    "--allow-insecure-host": "PIP_TRUSTED_HOST",
}


def collect(
    entries: Iterable[Requirement],
    indexes: Mapping[str, str],
    options: Sequence[str],
    target: Target,
    folder: Path,
    ctx: WorkContext,
) -> None:
    """Put the file of each entry that applies to the target into `folder`, checked by hash.

    `indexes` has the place of each tied name, and `options` are those of the user's requirements.
    """
    groups: dict[str, list[Requirement]] = {}
    for entry in entries:
        # pip would evaluate the marker for this machine.
        if applies(entry, target):
            groups.setdefault(indexes.get(entry.name, ""), []).append(entry)
    with _pip_of(ensure_python(target.python, ctx), ctx) as python:
        pip = _download_command(python, target, folder)
        env = _with_places(pipconfig.pip_variables("download"), options)
        run = partial(process.run, log=ctx.log, on_line=ctx.reporter.status)
        for index, group in groups.items():
            command = [*pip, *_hashed_requirements(group, python)]
            if not index:
                run(command, env=env)
            elif not run(command, env={**env, **_only_from(index)}, check=False).ok:
                # A source archive needs build tools from elsewhere. Its hash keeps namesakes out.
                flag = "--find-links" if is_folder(index) else "--extra-index-url"
                run(command, env=_with_places(env, (flag, index)))
        if any(path.suffix in (".gz", ".zip") for path in folder.iterdir()):
            process.run([*pip, "--only-binary=:all:", *_BUILD_TOOLS], env=env, log=ctx.log)


def _with_places(env: Mapping[str, str | None], options: Sequence[str]) -> dict[str, str | None]:
    """Add the places in uv's options to pip's variables, which keep a login out of the log."""
    env = dict(env)
    for flag, value in zip(options, map(expand, options[1:])):
        if flag == "--find-links" and (path := local_path(value)):
            value = path.absolute().as_uri()  # pip splits the variable at spaces.
        if flag == "--index-url":
            env["PIP_INDEX_URL"] = value
        elif name := _LISTS.get(flag):
            env[name] = f"{env.get(name) or ''} {value}".strip()
    return env


def _only_from(index: str) -> dict[str, str | None]:
    """Return the variables with which pip looks in this place alone."""
    if is_folder(index):
        return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": index}
    return {
        "PIP_INDEX_URL": expand(index),
        "PIP_NO_INDEX": None,
        "PIP_EXTRA_INDEX_URL": None,
        "PIP_FIND_LINKS": None,
    }


def collect_wheels(
    entries: Sequence[Requirement],
    targets: Sequence[Target],
    folder: Path,
    ctx: WorkContext,
) -> list[str]:
    """Download wheels for several Pythons, oldest first. Return the Pythons that lack none."""
    served = []
    env = pipconfig.pip_variables("download")
    with _pip_of(Path(sys.executable), ctx) as python:
        for target in targets:
            # A pure or abi3 wheel for an earlier Python serves this one too.
            reusable = (*folder.glob("*-none-*.whl"), *folder.glob("*-abi3-*.whl"))
            have = {parse_wheel_filename(path.name)[:2] for path in reusable}
            wanted = []
            for entry in entries:
                if applies(entry, target) and (entry.name, Version(entry.version)) not in have:
                    wanted.append(entry)
            pip = _download_command(python, target, folder)
            pip += ["--only-binary=:all:", f"--python-version={target.python}"]
            pip += _hashed_requirements(wanted, python)
            if process.run(pip, env=env, log=ctx.log, on_line=ctx.reporter.status, check=False).ok:
                served.append(target.python)
    return served


@contextmanager
def _pip_of(python: Path, ctx: WorkContext) -> Iterator[Path]:
    """Yield the interpreter of a temporary virtualenv."""
    with scratch_folder() as scratch:
        installer.create_virtualenv(python, scratch / "env", ctx)
        yield native.python_in(scratch / "env")


def _download_command(python: Path, target: Target, folder: Path) -> list[str]:
    platforms = (f"--platform={tag}" for tag in target.pip_platforms)
    pip = [str(python), "-m", "pip", "download", "--progress-bar=off"]
    return [*pip, "--dest", str(folder), *platforms]


def _hashed_requirements(entries: Iterable[Requirement], python: Path) -> list[str]:
    """Write the entries to a file beside `python`, and return pip's flags for exactly those."""
    file = python.with_name("lock.txt")
    file.write_text("".join(map(_line, entries)), encoding="utf-8")
    return ["--no-deps", "--require-hashes", "-r", str(file)]


def _line(entry: Requirement) -> str:
    hashes = " ".join(f"--hash=sha256:{digest}" for digest in entry.hashes)
    return f"{entry.name}=={entry.version} {hashes}\n"

"""Rehearsing install-mlcompute on Linux, on an archive laid out as Apple's is."""

from __future__ import annotations

import functools
import tarfile
import threading
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from tfrecipes.engine import pipeline
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.engine.execution import Execution
from tfrecipes.engine.request import Choice, OnlyChoice
from tfrecipes.model import Action, Download, Install, Machine
from tfrecipes.system.home import new_log
from tfrecipes.system.work_context import Reporter, WorkContext
from tfrecipes.tables.profiles import PROFILES

NAME = "install-mlcompute"
#: An Intel one, so that the executor finds a Python of the right architecture.
INTEL_BIG_SUR = replace(PROFILES["intel-mac"], os_version="11.7.10")


def write_wheel(folder: Path, name: str, version: str, files: Mapping[str, str]) -> Path:
    info = f"{name}-{version}.dist-info"
    content = {
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    content[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*content, f"{info}/RECORD"))
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for member, text in content.items():
            wheel.writestr(member, text)
    return path


def write_archive(folder: Path, wheels: Mapping[str, Sequence[Path]]) -> Path:
    """The release, with these wheels for each architecture."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "tensorflow_macos-0.1alpha3.tar.gz"
    with tarfile.open(path, "w:gz", compresslevel=0) as archive:
        for arch, files in wheels.items():
            for file in files:
                archive.add(file, f"tensorflow_macos/{arch}/{file.name}")
                # What a Mac's tar adds beside each file.
                archive.addfile(tarfile.TarInfo(f"tensorflow_macos/{arch}/._{file.name}"))
    return path


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        pass


@contextmanager
def serving(folder: Path) -> Iterator[str]:
    handler = functools.partial(_Quiet, directory=str(folder))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class _Notes(Reporter):
    def __init__(self) -> None:
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        self.notes.append(text)


def rehearse(
    machine: Machine, server: str, lock: Path, *, step: str = "", **options: str
) -> tuple[dict[str, Any], list[str]]:
    """Run the real plan, but for its download's host and its lock. Gives the record and notes."""

    def local(action: Action) -> Action:
        if isinstance(action, Download):
            return replace(action, url=f"{server}/{action.url.rpartition('/')[2]}")
        return replace(action, lock=str(lock)) if isinstance(action, Install) else action

    plan = catalogue().plan(NAME, machine, options)
    steps = (replace(each, actions=tuple(map(local, each.actions))) for each in plan.own_steps)
    reporter = _Notes()
    run = Execution(machine, WorkContext(log=new_log(NAME), reporter=reporter))
    pipeline.run(
        OnlyChoice(Choice(NAME, replace(plan, steps=tuple(steps)), run, step=step, options=options))
    )
    return run.receipt.as_json(), reporter.notes

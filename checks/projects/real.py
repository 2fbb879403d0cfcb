"""The real projects, set up by tfrecipes or by the baseline: uv with a date cut-off."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Literal

import tomli

from checks.projects.trial import Failed, Trial, describe
from tfrecipes.envs import installer
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.fetch.archives import unpack
from tfrecipes.fetch.downloads import fetch
from tfrecipes.machines.pythons import ensure_python, find_pythons
from tfrecipes.system.work_context import WorkContext

#: The day of each Python's first release.
PYTHONS = {
    "3.6": date(2016, 12, 23),
    "3.7": date(2018, 6, 27),
    "3.8": date(2019, 10, 14),
    "3.9": date(2020, 10, 5),
    "3.10": date(2021, 10, 4),
    "3.11": date(2022, 10, 24),
    "3.12": date(2023, 10, 2),
    "3.13": date(2024, 10, 7),
}
_BUILD_TOOLS = ("--exclude-newer-package=setuptools=false", "--exclude-newer-package=wheel=false")
#: If uv cannot install, the baseline tries again with the flags that uv's errors point to.
_ATTEMPTS = {
    "": (),
    ", later build tools": _BUILD_TOOLS,
    ", pre-releases": ("--prerelease=allow",),
    ", later build tools and pre-releases": (*_BUILD_TOOLS, "--prerelease=allow"),
}


@dataclass(frozen=True)
class Real:
    """An entry of real.toml, which explains the fields."""

    version: str
    file: str
    sha256: str
    uploaded: date
    licence: str
    times: Literal["real", "meaningless"]
    command: str
    baseline_add: tuple[str, ...] = ()


def revive_real(real: Real, trial: Trial) -> str:
    _download(real, trial)
    flags = [] if real.times == "real" else ["--date", str(real.uploaded)]
    receipt, _ = trial.setup(*flags)
    return _test(real, trial, Prefix(Path(receipt["prefix"])))


def baseline(real: Real, trial: Trial) -> str:
    """Install the declared requirements as of the upload day, on a Python of that time.

    That Python is the newest that was a year old by then, since TensorFlow's wheels come late.
    """
    _download(real, trial)
    ctx, prefix = WorkContext(log=trial.log), Prefix(trial.scratch / "env")
    year_before = real.uploaded - timedelta(days=365)
    version = [version for version, day in PYTHONS.items() if day <= year_before][-1]
    installer.uv(["venv", "--no-project", "--python", _python(version, ctx), prefix.path], ctx=ctx)
    install: list[str | Path] = ["pip", "install", "--python", prefix.python]
    install += [f"--exclude-newer={real.uploaded}T23:59:59Z"]
    install += [*_declared(trial.project), *real.baseline_add]
    for remark, flags in _ATTEMPTS.items():
        if installer.uv([*install, *flags], ctx=ctx, check=False).ok:
            return _test(real, trial, prefix) + remark
    raise Failed(f"Python {version}: uv could not install the requirements")


def _python(version: str, ctx: WorkContext) -> Path:
    found = [Path(python.path) for python in find_pythons() if python.minor == version]
    return found[0] if found else ensure_python(version, ctx)


def _download(real: Real, trial: Trial) -> None:
    """Unpack the archive as the project. uv finds it on the user's index, and builds nothing."""
    ctx, wanted = WorkContext(log=trial.log), trial.scratch / "archive.in"
    wanted.write_text(f"{trial.name}=={real.version}\n", encoding="utf-8")
    find: list[str | Path] = ["pip", "compile", "--no-deps", "--format=pylock.toml", wanted]
    lock = tomli.loads(installer.uv([*find, "--python-version=3.11"], ctx=ctx, capture=True).stdout)
    unpack(fetch(lock["packages"][0]["sdist"]["url"], real.sha256), trial.project, strip=1)


def _declared(project: Path) -> Iterator[str]:
    """Yield the requirements that setuptools recorded in the archive, without the extras.

    Reading these spares the baseline the build of the project itself.
    """
    extra = marker = ""
    for line in next(project.glob("*.egg-info/requires.txt")).read_text("utf-8").splitlines():
        if line.startswith("["):
            extra, _, marker = line.strip("[]").partition(":")
        elif line and not extra:
            yield f"{line}; {marker}" if marker else line


def _test(real: Real, trial: Trial, prefix: Prefix) -> str:
    """Run the project's tests. If pytest is missing, it is added, and no other package moves."""
    packages = prefix.packages()
    if "pytest" not in packages:
        pins = trial.scratch / "installed.txt"
        pins.write_text("".join(f"{n}=={v}\n" for n, v in packages.items()), encoding="utf-8")
        installer.uv(
            ["pip", "install", "--python", prefix.python, "--constraint", pins, "pytest"],
            ctx=WorkContext(log=trial.log),
        )
    passed = re.findall(r"\b(\d+) passed", trial.run(prefix, shlex.split(real.command)))
    if not passed:
        raise Failed(f"{describe(prefix)}: every test was skipped")
    return f"{describe(prefix)}, {passed[-1]} of its tests"

"""A Wine prefix in which the tool runs as it would on Windows 10. All workarounds are here."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tfrecipes.conda.channel import channel_url
from tfrecipes.conda.install import install_python
from tfrecipes.envs import pipconfig

#: The first two would offer downloads, Python 3.12 crashes in Wine's WMI, and Wine's desktop would
#: keep a child's pipes open. Wine's own C runtime lacks functions that TensorFlow calls, so
#: Microsoft's is taken from beside Python.
_OVERRIDES = (
    "mscoree,mshtml,wbemprox,winedbg.exe,winemenubuilder.exe,explorer.exe=;"
    "ucrtbase,msvcp140,msvcp140_1,msvcp140_2,vcruntime140,vcruntime140_1=n,b"
)
#: Rust programs such as uv import this, and Wine 8 has it only under its older name.
_RANDOM = "LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n"
#: Wine 8 lacks this call, and without it `shutil` copies as it did before Python 3.12.
_NO_COPY_FILE_2 = "import _winapi\nvars(_winapi).pop('CopyFile2', None)\n"
_KEPT = ("PATH", "HOME", "USER", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
PYTHON = r"C:\Python\python.exe"


@dataclass(frozen=True)
class Wine:
    prefix: Path
    variables: Mapping[str, str]

    def here(self, path: str) -> Path:
        """Return a path on drive C as Linux names it."""
        return self.prefix / "drive_c" / path[3:].replace("\\", "/")

    def start(self, *argv: str, cwd: str, **more: str) -> subprocess.Popen[str]:
        """Start a program. Wine's Python refuses anything but pipes as its streams."""
        return subprocess.Popen(
            ["wine", *argv],
            env={**self.variables, **more},
            cwd=self.here(cwd),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        )

    def run(self, *argv: str, cwd: str = "C:\\", **more: str) -> subprocess.CompletedProcess[str]:
        with self.start(*argv, cwd=cwd, **more) as child:
            output, errors = child.communicate(timeout=3600)
        return subprocess.CompletedProcess(argv, child.returncode, output, errors)


@contextmanager
def wine_in(prefix: Path, python: str) -> Iterator[Wine]:
    """Make a prefix with one registered Python, unless it exists. End its programs afterwards."""
    if missing := [name for name in ("wine", "wineserver", "ld") if not shutil.which(name)]:
        raise SystemExit(f"{missing[0]} is missing: apt-get install wine wine64 binutils")
    wine = Wine(prefix, {**_network(), **_own(prefix)})
    try:
        _boot(wine)
        if not wine.here(PYTHON).exists():
            _make(wine, python)
        yield wine
    finally:
        subprocess.run(["wineserver", "--kill"], env=wine.variables, check=False)


def _own(prefix: Path) -> dict[str, str]:
    own = {name: value for name, value in os.environ.items() if name.upper() in _KEPT}
    own |= {name: value for name, value in os.environ.items() if name.startswith("OPENBLAS_")}
    own |= {"WINEPREFIX": str(prefix), "WINEDLLOVERRIDES": _OVERRIDES, "WINEDEBUG": "-all"}
    return {**own, "LC_ALL": "C.UTF-8"}


def _network() -> dict[str, str]:
    """Pass on this machine's index, channel and certificates."""
    settings = pipconfig.pip_settings()
    variables = {"CONDA_CHANNEL_ALIAS": channel_url().removesuffix("/conda-forge")}
    if index := settings.get("index-url"):
        variables["PIP_INDEX_URL"] = index
    if cert := settings.get("cert") or os.environ.get("SSL_CERT_FILE"):
        variables |= dict.fromkeys(("PIP_CERT", "SSL_CERT_FILE"), f"Z:{cert}")
    return variables


def _boot(wine: Wine) -> None:
    """Start Wine's services now, or they would keep the first program's pipes open."""
    wine.prefix.mkdir(parents=True, exist_ok=True)
    quiet = subprocess.DEVNULL
    for argv in (["wineserver", "--persistent"], ["wine", "wineboot"]):
        subprocess.run(argv, env=wine.variables, stdout=quiet, stderr=quiet, check=False)


def _make(wine: Wine, python: str) -> None:
    wine.run("winecfg", "-v", "win10").check_returncode()
    definition = wine.prefix / "random.def"
    definition.write_text(_RANDOM)
    library = wine.here(r"C:\windows\system32\bcryptprimitives.dll")
    if not library.exists():
        subprocess.run(["ld", "-m", "i386pep", "--shared", definition, "-o", library], check=True)
    home = wine.here(PYTHON).parent
    install_python(python, home, target="windows-x86_64")
    (home / "Lib" / "sitecustomize.py").write_text(_NO_COPY_FILE_2)
    key = rf"HKCU\Software\Python\PythonCore\{python}\InstallPath"
    wine.run("reg", "add", key, "/ve", "/d", r"C:\Python", "/f").check_returncode()

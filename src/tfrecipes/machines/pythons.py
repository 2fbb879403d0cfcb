"""Finding interpreters wherever people keep them, and installing the one that is missing."""

from __future__ import annotations

import glob
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from tfrecipes.model import Python, version_tuple
from tfrecipes.model.machine import arch_name
from tfrecipes.system import process
from tfrecipes.system.home import folder, home
from tfrecipes.system.work_context import WorkContext

_OLDEST = (3, 7)
_NAME = re.compile(r"python3(\.\d+)?")
#: This probe uses only built-in modules, so that it starts in milliseconds.
_IDENTIFY = (
    "import posix, sys; print(sys.implementation.name, sys.version_info[3], 't' in sys.abiflags,"
    " '%d.%d.%d' % sys.version_info[:3], posix.uname().machine)"
)
if sys.platform == "win32":
    _IDENTIFY = (
        "import sys; print(sys.implementation.name, sys.version_info[3], 'free-thr' in sys.version,"
        " '%d.%d.%d' % sys.version_info[:3], '32-bit' if sys.maxsize < 2**32"
        " else 'arm64' if 'ARM64' in sys.version else 'x86_64')"
    )
#: What `-V` prints, or what `_IDENTIFY` prints in a final CPython that is not free-threaded.
_ANSWER = re.compile(r"(?:Python|cpython final False) ([\d.]+)\+?(?: (\S+))?\n")
#: This probe imports what pip and TensorFlow need, and a hand-built or split-up Python may lack.
_IS_COMPLETE = (
    "import _ctypes, _ssl, zlib, sys; sys.version_info < (3, 12) and __import__('distutils.util')"
)
_CONDAS = ("miniconda*", "anaconda*", "miniforge*", "mambaforge", "micromamba", "conda", ".conda")


def _patterns() -> Iterator[str]:
    """Yield glob patterns for `bin` folders, starting with those least likely to be deleted."""

    def under(variable: str, default: str, tail: str) -> str:
        root = os.environ.get(variable) or os.path.expanduser(default)
        return f"{glob.escape(root)}/{tail}"

    yield under("PYENV_ROOT", "~/.pyenv", "versions/*/bin")
    for entry in os.get_exec_path():
        if os.path.isabs(entry):
            yield glob.escape(entry)
    yield f"{glob.escape(sys.base_prefix)}/bin"
    yield under("ASDF_DATA_DIR", "~/.asdf", "installs/python/*/bin")
    yield under("MISE_DATA_DIR", "~/.local/share/mise", "installs/python/*/bin")
    yield under("UV_PYTHON_INSTALL_DIR", "~/.local/share/uv/python", "*/bin")
    for brew in ("/opt/homebrew", "/usr/local", "/home/linuxbrew/.linuxbrew"):
        yield f"{brew}/opt/python@3*/bin"
    yield "/Library/Frameworks/Python.framework/Versions/3*/bin"
    yield "/Library/Developer/CommandLineTools/usr/bin"
    yield "/Applications/Xcode.app/Contents/Developer/usr/bin"
    yield from ("/usr/local/bin", "/usr/bin")
    yield f"{glob.escape(str(home()))}/pythons/*/bin"
    user = glob.escape(os.path.expanduser("~"))
    for tail in ("bin", "envs/*/bin"):
        yield under("MAMBA_ROOT_PREFIX", "~/.local/share/mamba", tail)
        for parent in (user, f"{user}/opt", "/opt", "/opt/homebrew/Caskroom/*"):
            for name in _CONDAS:
                yield f"{parent}/{name}/{tail}"


def _candidates() -> list[str]:
    """Return the path of each file that may be a Python, the most preferred first."""
    if sys.platform == "win32":
        from tfrecipes.machines.detect_windows import python_candidates

        return python_candidates(home() / "pythons")
    found = []
    for directory in _bin_folders():
        # A shim is slow and may only print an error; what it stands for is found directly.
        if directory.endswith("/shims"):
            continue
        # macOS's own python3 is a stub, which opens a dialog if the developer tools are missing.
        if sys.platform == "darwin" and directory == "/usr/bin":
            continue
        for path in sorted(glob.glob(f"{glob.escape(directory)}/python3*")):
            if not _NAME.fullmatch(os.path.basename(path)):
                continue
            real_path = os.path.realpath(path)
            if real_path not in found:
                found.append(real_path)
    return found


def _bin_folders() -> list[str]:
    """Return each folder that `_patterns` matches, once."""
    folders = []
    for pattern in _patterns():
        for path in sorted(glob.glob(pattern), reverse=True):
            real_path = os.path.realpath(path)
            if real_path not in folders:
                folders.append(real_path)
    return folders


@lru_cache(maxsize=1)
def find_pythons() -> tuple[Python, ...]:
    """Return every CPython from 3.7 on that really runs. The candidates are probed in parallel."""
    probes = {}
    for path in _candidates():
        try:
            probes[path] = _start_probe(path)
        except OSError:
            continue

    pythons = []
    for path, probe in probes.items():
        if python := _read_probe(path, probe):
            pythons.append(python)
    return tuple(pythons)


def _start_probe(path: str) -> subprocess.Popen[bytes]:
    arguments = ["-V"] if _version_is_enough(path) else ["-I", "-S", "-c", _IDENTIFY]
    return subprocess.Popen(
        [path, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        close_fds=False,  # Python then spawns, which is quicker than a fork.
    )


def _version_is_enough(path: str) -> bool:
    """Return whether `-V`, five times as quick, will do. On a Mac the CPU must be probed too."""
    directory, name = os.path.split(path)
    if sys.platform != "linux" or not _NAME.fullmatch(name):
        return False
    # `-V` answers even if the standard library is missing.
    return os.path.isfile(f"{directory}/../lib/{name}/os.py")


def _read_probe(path: str, probe: subprocess.Popen[bytes]) -> Python | None:
    """Return the Python that answered, or None if it hangs or is of no use to us."""
    with probe:
        try:
            output, _ = probe.communicate(timeout=10)
        except subprocess.TimeoutExpired:
            probe.kill()
            return None
    match = _ANSWER.fullmatch(process.as_text(output))
    if match is None:
        return None
    version, arch = match.groups()
    if version_tuple(version) < _OLDEST:
        return None
    return Python(version, path, arch_name(arch or platform.machine()))


def native_arch() -> str:
    """Return the architecture that this process runs as, spelled as in `Python.arch`."""
    return arch_name(platform.machine())


def ensure_python(version: str, ctx: WorkContext) -> Path:
    """Return a complete Python `X.Y`, installing it from conda-forge if the machine has none."""
    arch = native_arch()
    prefix = home() / "pythons" / version
    for python in find_pythons():
        if python.minor != version or python.arch != arch:
            continue
        # Our own Python may be half installed, so `install_python` checks it below.
        if prefix in Path(python.path).parents:
            continue
        if process.run([python.path, "-I", "-S", "-c", _IS_COMPLETE], log=ctx.log, check=False).ok:
            return Path(python.path)
        ctx.reporter.note(f"Passing over {python.path}: it lacks ssl, ctypes, zlib or distutils.")

    from tfrecipes.conda.install import install_python

    folder("pythons")
    return install_python(version, prefix, ctx)

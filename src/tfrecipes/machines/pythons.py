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
#: This probe imports what pip and TensorFlow need, and a hand-built or split-up Python may lack.
_WHOLE = (
    "import _ctypes, _ssl, zlib, sys; sys.version_info < (3, 12) and __import__('distutils.util')"
)
_CONDAS = ("miniconda*", "anaconda*", "miniforge*", "mambaforge", "micromamba", "conda", ".conda")


def _patterns() -> Iterator[str]:
    """Yield glob patterns for `bin` folders, starting with those least likely to be deleted."""

    def under(variable: str, default: str, tail: str) -> str:
        return f"{glob.escape(os.environ.get(variable) or os.path.expanduser(default))}/{tail}"

    yield under("PYENV_ROOT", "~/.pyenv", "versions/*/bin")
    yield from (glob.escape(entry) for entry in os.get_exec_path() if os.path.isabs(entry))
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
            yield from (f"{parent}/{name}/{tail}" for name in _CONDAS)


def _candidates() -> list[str]:
    if sys.platform == "win32":
        from tfrecipes.machines.detect_windows import python_candidates

        return python_candidates(home() / "pythons")
    found: dict[str, None] = {}
    folders = (path for pattern in _patterns() for path in sorted(glob.glob(pattern), reverse=True))
    for directory in dict.fromkeys(map(os.path.realpath, folders)):
        # A shim is slow and may only print an error; what it stands for is found directly.
        # macOS's own python3 is a stub, which opens a dialog if the developer tools are missing.
        if directory.endswith("/shims") or (sys.platform, directory) == ("darwin", "/usr/bin"):
            continue
        for path in sorted(glob.glob(f"{glob.escape(directory)}/python3*")):
            if _NAME.fullmatch(os.path.basename(path)):
                found[os.path.realpath(path)] = None
    return list(found)


@lru_cache(maxsize=1)
def find_pythons() -> tuple[Python, ...]:
    """Return every CPython from 3.7 on that really runs. The candidates are probed in parallel."""
    children = {}
    for path in _candidates():
        try:
            children[path] = subprocess.Popen(
                [path, "-V"] if _is_plain(path) else [path, "-I", "-S", "-c", _IDENTIFY],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                close_fds=False,  # Python then spawns, which is quicker than a fork.
            )
        except OSError:
            continue
    return tuple(filter(None, (_answer(path, child) for path, child in children.items())))


def _is_plain(path: str) -> bool:
    """Return whether `-V`, five times as quick, is enough. On a Mac the CPU must be probed too."""
    folder, name = os.path.split(path)
    has_library = _NAME.fullmatch(name) and os.path.isfile(f"{folder}/../lib/{name}/os.py")
    return bool(has_library) and sys.platform == "linux"


def _answer(path: str, child: subprocess.Popen[bytes]) -> Python | None:
    with child:
        try:
            output = process.as_text(child.communicate(timeout=10)[0])
        except subprocess.TimeoutExpired:
            child.kill()
            return None
    match = re.fullmatch(r"(?:Python|cpython final False) ([\d.]+)\+?(?: (\S+))?\n", output)
    if not match or version_tuple(match[1]) < _OLDEST:
        return None
    return Python(match[1], path, arch_name(match[2] or platform.machine()))


def native_arch() -> str:
    """Return the architecture that this process runs as, spelled as in `Python.arch`."""
    return arch_name(platform.machine())


def ensure_python(version: str, ctx: WorkContext) -> Path:
    """Return a complete Python `X.Y`, installing it from conda-forge if the machine has none."""
    arch = native_arch()
    prefix = home() / "pythons" / version
    for python in find_pythons():
        # Our own Python may be half installed, so `install_python` checks it below.
        if (python.minor, python.arch) != (version, arch) or prefix in Path(python.path).parents:
            continue
        if process.run([python.path, "-I", "-S", "-c", _WHOLE], log=ctx.log, check=False).ok:
            return Path(python.path)
        ctx.reporter.note(f"Passing over {python.path}: it lacks ssl, ctypes, zlib or distutils.")

    from tfrecipes.conda.install import install_python

    folder("pythons")
    return install_python(version, prefix, ctx)

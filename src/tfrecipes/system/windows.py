"""What Windows does in its own way. `posix.py` defines the same names, and explains each.

Nothing here needs an administrator, as a symbolic link would.
"""

from __future__ import annotations

import ctypes
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, NoReturn
from urllib.parse import unquote

from tfrecipes.system import win32

assert sys.platform == "win32"

SCRIPTS = "Scripts"
PIP_CONFIG = "pip.ini"
LAUNCHER = "run.cmd"
COMMAND_SCRIPT = ("tfrecipes.cmd", '@"%~dp0python.exe" -I -m tfrecipes %*\n')
#: A console takes any letter, but a pipe would get the system's code page.
ISOLATED: tuple[str, ...] = ("-I", "-X", "utf8")
OUTPUT_ENCODING: str | None = "utf-8"
#: virtualenv's own way misses the launcher of 3.13 and of conda's 3.7, and with it their DLLs.
VIRTUALENV_FLAGS: tuple[str, ...] = ("--creator=venv", "--copies")
ENDING_SIGNALS = (signal.SIGBREAK,)

#: The usual NTSTATUS codes of a crash, in the words that other systems use.
_CONTROL_C = 0xC000013A
_DEATHS = {
    0xC0000005: "Segmentation fault",
    0xC000001D: "Illegal instruction",
    0xC00000FD: "Stack overflow",
    0xC0000135: "A DLL was not found",
    0xC0000409: "Aborted",
    _CONTROL_C: "Interrupt",
}
ASKED_TO_END: tuple[int, ...] = (_CONTROL_C - 2**32,)
_CMD = ["cmd", "/c"]
_POLL_SECONDS = 0.005


# Environments


def python_in(prefix: Path) -> Path:
    installation = prefix / "python.exe"  # That includes a conda environment.
    return installation if installation.exists() else prefix / SCRIPTS / "python.exe"


def site_folders(prefix: Path) -> list[Path]:
    return list(prefix.glob("Lib/site-packages"))


def python_version_of(site: Path) -> str:
    prefix = site.parent.parent
    if (config := prefix / "pyvenv.cfg").is_file():
        found = re.search(r"(?m)^version\w* *= *3\.(\d+)", config.read_text("utf-8", "replace"))
    else:
        found = re.search(r"python3(\d+)\.dll", " ".join(os.listdir(prefix)))
    return f"3.{found[1]}" if found else ""


def program_folders(prefix: Path) -> list[Path]:
    if (prefix / "conda-meta").is_dir():
        return [prefix, prefix / "Library" / "bin", prefix / SCRIPTS]
    return [python_in(prefix).parent]


def lay_out(prefix: Path) -> None:
    prefix.mkdir(parents=True)


def add_package(site: Path, package: Path) -> Path:
    file = site / f"{package.name}.pth"  # Python reads it in the system's code page.
    file.write_text(f"import sys; sys.path.append({str(package.parent)!a})\n", "ascii")
    return file


# Links


def write_link(link: Path, target: Path) -> None:
    """A junction cannot be replaced in one step, so the link is a small record."""
    link.write_text(json.dumps({"format": 1, "tfrecipes_environment": str(target)}), "ascii")


def read_link(link: Path) -> Path | None:
    with suppress(OSError, ValueError, LookupError, TypeError), link.open("rb") as record:
        return Path(json.loads(record.read(1 << 16))["tfrecipes_environment"])
    return None


def reached_by(link: Path) -> Path:
    return read_link(link) or link


def alias(path: Path, file: Path) -> None:
    os.link(file, path)


# Files


def lock(descriptor: int, *, shared: bool = False, wait: bool = True) -> None:
    while not win32.try_lock(descriptor, shared=shared):
        if not wait:
            raise BlockingIOError
        time.sleep(0.1)  # Windows' own wait would not end on Ctrl-C.


@contextmanager
def locked_environment(prefix: Path) -> Iterator[None]:
    """A folder cannot be locked, so its interpreter stands for it."""
    with python_in(prefix).open("rb") as python:
        lock(python.fileno())
        yield


def flush(file: Path) -> None:
    with file.open("ab") as stream:
        os.fsync(stream.fileno())


def of_any_length(path: str | Path) -> str:
    """TensorFlow's headers lie past the usual limit of 260 characters."""
    text = os.path.abspath(path)
    if text.startswith(("\\\\?\\", "\\\\.\\")):
        return text
    if text.startswith("\\\\"):  # A network share.
        return f"\\\\?\\UNC{text[1:]}"
    return f"\\\\?\\{text}"


def url_path(text: str) -> str:
    return re.sub(r"^/(?=[A-Za-z]:)", "", unquote(text))


def pip_folders() -> tuple[list[str], list[str]]:
    return [f"{_system_config()}/pip"], ["~/pip", f"{_user_config()}/pip"]


def uv_folders() -> tuple[list[str], str]:
    return [f"{_system_config()}/uv"], f"{_user_config()}/uv"


def _system_config() -> str:
    return os.environ.get("PROGRAMDATA") or "C:/ProgramData"


def _user_config() -> str:
    return os.environ.get("APPDATA") or os.path.expanduser("~/AppData/Roaming")


# Processes


@contextmanager
def supervised(
    words: list[str], variables: Mapping[str, str], cwd: Path | None, stderr: int
) -> Iterator[subprocess.Popen[bytes]]:
    """It starts suspended, so that no child escapes the job, and does not get our Ctrl-C."""
    is_line = words[:-1] == _CMD  # cmd does not read quotes as a list's are escaped.
    with subprocess.Popen(
        words[-1] if is_line else words,
        shell=is_line,
        env={"PYTHONIOENCODING": "utf-8:backslashreplace", **variables},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=stderr,
        creationflags=win32.CREATE_SUSPENDED | subprocess.CREATE_NEW_PROCESS_GROUP,
    ) as child:
        try:
            with win32.job_of(child.pid):
                yield child
        finally:
            child.kill()  # In case it never reached the job.


def readable(pipes: Sequence[IO[bytes]], seconds: float) -> list[IO[bytes]]:
    """Windows cannot wait on an unnamed pipe."""
    deadline = time.monotonic() + seconds
    while True:
        ready = [pipe for pipe in pipes if win32.would_not_block(pipe.fileno())]
        if ready or time.monotonic() >= deadline:
            return ready
        time.sleep(_POLL_SECONDS)


@contextmanager
def forwarding_signals(child: subprocess.Popen[bytes]) -> Iterator[None]:
    """The console sends its keys to the command too, so we only outlast them."""
    with ExitStack() as stack:
        for number in (signal.SIGINT, *ENDING_SIGNALS):
            previous = signal.signal(number, lambda *_: None)
            stack.callback(signal.signal, number, previous)
        yield


def status_of(returncode: int) -> int:
    return ctypes.c_int32(returncode).value


def cause_of_death(status: int) -> str:
    code = status % 2**32
    return f"{_DEATHS.get(code, 'Error')} (0x{code:08X})"


def die_of(status: int) -> None:
    sys.exit(status)


def hand_over(argv: Sequence[str]) -> NoReturn:
    """`os.execv` would give the prompt back while the program still runs."""
    sys.exit(status_of(subprocess.call(argv)))


def in_shell(command: str) -> list[str]:
    return [*_CMD, command]


def memory_limits() -> dict[str, int]:
    return {}

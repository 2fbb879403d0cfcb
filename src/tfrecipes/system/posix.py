"""What Linux and macOS do in their own way. `windows.py` defines the same names."""

from __future__ import annotations

import fcntl
import os
import resource
import selectors
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import IO, NoReturn
from urllib.parse import unquote

assert sys.platform != "win32"

#: An environment's folder of programs.
SCRIPTS = "bin"
PIP_CONFIG = "pip.conf"
#: The checkout's launcher, and the script that it puts into `.venv`, with its text.
LAUNCHER = "run"
COMMAND_SCRIPT = ("tfrecipes", '#!/bin/sh\nexec "$(dirname "$0")/python" -I -m tfrecipes "$@"\n')
#: Flags for a Python that runs one of the tool's dependencies.
ISOLATED: tuple[str, ...] = ("-I",)
VIRTUALENV_FLAGS: tuple[str, ...] = ()
#: What the output is encoded in, where the locale does not decide.
OUTPUT_ENCODING: str | None = None
#: The signals that ask the tool to end, besides Ctrl-C's.
ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
#: The statuses of a command that someone asked to end.
ASKED_TO_END: tuple[int, ...] = (-signal.SIGINT, -signal.SIGTERM, -signal.SIGHUP, -signal.SIGPIPE)

_GRACE_SECONDS = 5
#: This script waits on a pipe from us. If the pipe closes empty, we died, so it kills the child.
_WATCHDOG = 'read -r _ || kill -s KILL -- "-$1"'
_FORWARDED = (*ENDING_SIGNALS, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


# Environments


def python_in(prefix: Path) -> Path:
    """Return the interpreter of an environment, or where a new one will have it."""
    python = prefix / "bin" / "python"
    python3 = prefix / "bin" / "python3"
    return python3 if python3.exists() and not python.exists() else python


def site_folders(prefix: Path) -> list[Path]:
    return list(prefix.glob("lib/python3.*/site-packages"))


def python_version_of(site: Path) -> str:
    """Return the `X.Y` that a `site-packages` is for."""
    return site.parent.name.removeprefix("python")


def program_folders(prefix: Path) -> list[Path]:
    """Return what activating an environment puts on PATH."""
    return [prefix / SCRIPTS]


def lay_out(prefix: Path) -> None:
    """Prepare an empty folder for `pip install --prefix`."""
    (prefix / "lib").mkdir(parents=True)
    (prefix / "lib64").symlink_to("lib")  # As in a virtualenv: Fedora's Python uses both.


def add_package(site: Path, package: Path) -> Path:
    """Make a package in another folder importable, and return the file that does so."""
    link = site / package.name
    link.unlink(missing_ok=True)
    link.symlink_to(package)  # macOS can mark a .pth file as hidden, and Python skips those.
    return link


# Links


def write_link(link: Path, target: Path) -> None:
    """Make the file that publishes an environment. It can be renamed over an earlier one."""
    link.symlink_to(target)


def read_link(link: Path) -> Path | None:
    return Path(os.readlink(link)) if link.is_symlink() else None


def reached_by(link: Path) -> Path:
    """Return the path by which programs reach a published environment."""
    return link


def alias(path: Path, file: Path) -> None:
    """Give a file of an environment a second name there."""
    path.symlink_to(os.path.relpath(file, path.parent))


# Files


def lock(descriptor: int, *, shared: bool = False, wait: bool = True) -> None:
    """Lock a file until it is closed. Without `wait`, raise `BlockingIOError` if it is taken."""
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    fcntl.flock(descriptor, mode if wait else mode | fcntl.LOCK_NB)


@contextmanager
def locked_environment(prefix: Path) -> Iterator[None]:
    """Lock an environment without adding a file to it."""
    with _opened(prefix) as descriptor:
        with suppress(OSError):  # NFS cannot lock a folder.
            lock(descriptor)
        yield


def flush(file: Path) -> None:
    """Return once a new file is on the disk."""
    for path in (file, file.parent):
        with _opened(path) as descriptor:
            os.fsync(descriptor)


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def of_any_length(path: str | Path) -> str:
    """Return an absolute path in a form that works however long it is."""
    return str(path)


def url_path(text: str) -> str:
    """Return the path that the part of a `file:` URL after its host names."""
    return unquote(text)


def pip_folders() -> tuple[list[str], list[str]]:
    """Return the system's and the user's folders for pip's settings. Later ones win."""
    system = [f"{folder}/pip" for folder in _system_configs()]
    user = ["~/.pip", f"{_user_config()}/pip", "~/Library/Application Support/pip"]
    return [*system, "/etc", "/Library/Application Support/pip"], user


def uv_folders() -> tuple[list[str], str]:
    """Return the system's folders for uv's settings, of which the first counts, and the user's."""
    return [f"{folder}/uv" for folder in (*_system_configs(), "/etc")], f"{_user_config()}/uv"


def _system_configs() -> list[str]:
    return (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)


def _user_config() -> str:
    return os.path.expanduser(os.environ.get("XDG_CONFIG_HOME") or "~/.config")


# Processes


@contextmanager
def supervised(
    words: list[str], variables: Mapping[str, str], cwd: Path | None, stderr: int
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a command. It and all that it starts end with the block, or when we are killed."""
    child = subprocess.Popen(
        words,
        env=variables,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=stderr,
        start_new_session=True,
    )
    watchdog = None
    try:
        watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "watchdog", str(child.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        yield child
    finally:
        try:
            if child.poll() is None:
                _signal_group(child, signal.SIGTERM)
                with suppress(subprocess.TimeoutExpired):
                    child.wait(_GRACE_SECONDS)
        finally:
            _signal_group(child, signal.SIGKILL)
            with child:  # Leaving the block closes the child's pipes and reaps it.
                pass
            if watchdog:
                watchdog.communicate(b"\n")


def _signal_group(child: subprocess.Popen[bytes], number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies.
        os.killpg(child.pid, number)


def readable(pipes: Sequence[IO[bytes]], seconds: float) -> list[IO[bytes]]:
    """Wait at most this long for pipes that have data or have ended, and return them."""
    with selectors.DefaultSelector() as selector:
        for pipe in pipes:
            selector.register(pipe, selectors.EVENT_READ, pipe)
        return [key.data for key, _ in selector.select(seconds)]


@contextmanager
def forwarding_signals(child: subprocess.Popen[bytes]) -> Iterator[None]:
    """Let a command in the foreground decide what Ctrl-C and other signals do."""

    def forward(number: int, frame: FrameType | None) -> None:
        # The terminal sends its keys to the command too, which must not get them twice.
        if not (number in (signal.SIGINT, signal.SIGQUIT) and _has_the_terminal()):
            child.send_signal(number)

    with ExitStack() as stack:
        for number in _FORWARDED:
            previous = signal.signal(number, forward)
            stack.callback(signal.signal, number, previous)
        yield


def _has_the_terminal() -> bool:
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def status_of(returncode: int) -> int:
    """Return a command's exit status, which is negative if it crashed or was killed."""
    return returncode


def cause_of_death(status: int) -> str:
    return str(signal.strsignal(-status))


def die_of(status: int) -> None:
    """End as a command with this negative status did, which tells a shell to stop its loop too."""
    with suppress(OSError):
        signal.signal(-status, signal.SIG_DFL)
    signal.raise_signal(-status)


def hand_over(argv: Sequence[str]) -> NoReturn:
    """Let another program take this one's place."""
    os.execv(argv[0], list(argv))


def in_shell(command: str) -> list[str]:
    """Return the arguments that run a user's line of shell."""
    return ["sh", "-c", command]


def memory_limits() -> dict[str, int]:
    """Return this process's limits in bytes, by their flags for `ulimit`."""
    limits = {}
    for flag, kind in (("-v", resource.RLIMIT_AS), ("-d", resource.RLIMIT_DATA)):
        soft_limit, _ = resource.getrlimit(kind)
        if soft_limit != resource.RLIM_INFINITY:
            limits[flag] = soft_limit
    return limits

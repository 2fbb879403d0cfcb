"""The versions of this machine's compilers and build tools."""

from __future__ import annotations

import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tfrecipes.system import process

#: What each tool says before its version. Bazel is left out: a `bazel` that is really Bazelisk
#: would start a download, and the build recipes bring their own.
_LEAD_INS = {
    "gcc": r"^\S*gcc\S* \(.*\) ",
    "clang": "clang version ",
    "nvcc": ", V",
    "cmake": "cmake version ",
    "git": "git version ",
    "brew": "Homebrew >?=?",
    "qemu-x86_64": "qemu-x86_64 version ",
}
#: Until the developer tools are installed, running one of these opens a dialog on a Mac.
_APPLE_STUBS = ("/usr/bin/gcc", "/usr/bin/clang", "/usr/bin/git")
_PATIENCE_SECONDS = 1.0


def detect_tools(system: str) -> dict[str, str]:
    """Return the version of each tool on the PATH, or `unknown` if it is slow to answer."""
    avoid_stubs = system == "macos" and not _has_developer_tools()
    questions = []
    with ThreadPoolExecutor(len(_LEAD_INS)) as pool:
        for name in _LEAD_INS:
            path = shutil.which(name)
            if path is None or (avoid_stubs and path in _APPLE_STUBS):
                continue
            questions.append(pool.submit(_ask_version, name, path))

    tools = {}
    for question in questions:
        if answer := question.result():
            name, version = answer
            tools[name] = version
    if sys.platform == "win32":
        from tfrecipes.machines.detect_windows import settings

        tools.update(settings())
    return tools


def _has_developer_tools() -> bool:
    output = process.ask(["/usr/bin/xcode-select", "--print-path"]) or ""
    folder = output.strip()
    return bool(folder) and Path(folder).is_dir()


def parse_version(name: str, output: str) -> tuple[str, str] | None:
    """Return a tool's true name and version. On a Mac, `gcc` and `clang` are both Apple's clang."""
    if apple := re.search(r"Apple (?:clang|LLVM) version ([0-9][0-9.]*)", output):
        return "apple-clang", apple[1]
    match = re.search(f"{_LEAD_INS[name]}([0-9][0-9.]*)", output, re.MULTILINE)
    return (name, match[1]) if match else None


def _ask_version(name: str, path: str) -> tuple[str, str] | None:
    try:
        done = process.run(
            [path, "--version"], env={"LANGUAGE": "C"}, timeout=_PATIENCE_SECONDS, check=False
        )
    except OSError:  # The program may be built for another CPU.
        return None
    if done.timed_out:
        return name, "unknown"
    return parse_version(name, done.tail)

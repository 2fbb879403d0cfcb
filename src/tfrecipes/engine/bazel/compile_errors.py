"""Which files a run of Bazel could not compile, and the first error in each."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from tfrecipes.engine.bazel import commands

#: Bazel's first line about a failed compile. Before 4.1 it names only the rule.
_FAILED = re.compile(r"ERROR: .*?: (?:Compiling (?P<file>\S+) |C\+\+ compilation of rule ).*failed")
#: The file in the compiler's command, which `--verbose_failures` prints after that line.
_SOURCE = re.compile(r" -c '?([^\s']+)'? -o ")
_COMPILER_ERROR = re.compile(r"\berror: ")
#: How each of Bazel's own messages starts. A compiler's output runs until the next one.
_MESSAGE = re.compile(r"(ERROR|FATAL|INFO|WARNING): ")


@dataclass
class Failures:
    """All that went wrong in one run."""

    #: The first error of each file. A file is compiled twice if the build's own tools use it.
    files: dict[str, str] = field(default_factory=dict)
    #: Bazel's other errors with their output, such as those of a link.
    others: list[str] = field(default_factory=list)

    def report(self) -> str:
        parts = [_list_files(self.files), commands.errors("\n".join(self.others))]
        return "\n".join(part for part in parts if part)


def read(output: Iterable[str]) -> Failures:
    """Sort the errors in the lines of Bazel's output."""
    failures = Failures()
    for message in _error_messages(output):
        if file := _failed_file(message):
            failures.files.setdefault(file, _first_error(message))
        else:
            failures.others += message
    return failures


def _error_messages(output: Iterable[str]) -> Iterator[list[str]]:
    """Yield the lines of each of Bazel's errors. Hours of warnings are passed over."""
    message: list[str] = []
    for line in output:
        if message and _MESSAGE.match(line):
            yield message
            message = []
        if message or line.startswith(("ERROR: ", "FATAL: ")):
            message.append(line.rstrip())
    if message:
        yield message


def _failed_file(message: list[str]) -> str:
    """Return the source file that this error is about, or an empty string if it is about none."""
    failed = _FAILED.match(message[0])
    if not failed:
        return ""
    if failed["file"]:
        return failed["file"]
    source = _SOURCE.search("\n".join(message))
    return source[1] if source else ""


def _first_error(message: list[str]) -> str:
    for line in message[1:]:
        if _COMPILER_ERROR.search(line):
            return commands.shortened(line)
    # A compiler that is killed says nothing, so only Bazel's own line tells why.
    return commands.shortened(message[0])


def _list_files(first_errors: Mapping[str, str]) -> str:
    """List the files. One fault in a header can fail hundreds, so each error is given once."""
    if not first_errors:
        return ""
    files_with: dict[str, list[str]] = {}
    for file, error in sorted(first_errors.items()):
        files_with.setdefault(error, []).append(file)
    lines = [f"Files that did not compile ({len(first_errors)}), each above its first error:"]
    for error, files in files_with.items():
        lines += files
        lines.append(f"    {error}")
    return "\n".join(lines)

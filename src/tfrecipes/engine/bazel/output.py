"""Reading what Bazel prints: its progress, how its actions ran, and its errors."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

_PROGRESS = re.compile(r"\[(\d[\d,]{0,12}) / (\d[\d,]{0,12})\]")
_ERROR = re.compile(r"^(ERROR|FATAL|[\w.]*Error\b)|\berror: |Error downloading|Killed")
#: A line that starts with a linker's name, or one of the forms that linkers print without it.
_LINKER = re.compile(
    r"^(\S*[/-])?(ld|ld64|lld)(\.\w+)?: (?!warning)"
    r"|^(Undefined symbols|duplicate symbol|>>> )|, referenced from:$"
    r"|undefined reference|multiple definition|first defined here|relocation truncated"
)
#: Bazel's first line about a failed compile. Before 4.1 it names only the rule.
_FAILED = re.compile(r"ERROR: .*?: (?:Compiling (?P<file>\S+) |C\+\+ compilation of rule ).*failed")
#: The file in the compiler's command, which `--verbose_failures` prints after that line.
_SOURCE = re.compile(r" -c '?([^\s']+)'? -o ")
_COMPILER_ERROR = re.compile(r"\berror: ")
#: How each of Bazel's own messages starts. A compiler's output runs until the next one.
_MESSAGE = re.compile(r"(ERROR|FATAL|INFO|WARNING): ")


def process_counts(output: str) -> dict[str, int]:
    """Count the actions by how they ran, from `INFO: 5 processes: 3 remote cache hit, 2 local.`"""
    summaries = re.findall(r"^INFO: \d+ process(?:es)?:?(.*)\.$", output, re.MULTILINE)
    if not summaries:
        return {}
    counts = {}
    for count, kind in re.findall(r"(\d+) ([^,]+)", summaries[-1]):
        if kind != "internal":
            counts[kind] = int(count)
    return counts


def progress(line: str) -> tuple[int, int] | None:
    """Return the numbers of finished and known actions in `[1,234 / 5,678] Compiling x`."""
    match = _PROGRESS.match(line)
    if not match:
        return None
    finished = int(match[1].replace(",", ""))
    known = int(match[2].replace(",", ""))
    return finished, known


def errors(output: str) -> str:
    """Extract the errors of Bazel, its compilers and its linker from the progress and warnings.

    If there are many, the first few and the last few are kept, since a linker ends with a summary.
    """
    lines: list[str] = []
    seen: set[str] = set()
    in_linker_message = False
    for line in output.splitlines():
        if _LINKER.search(line):
            in_linker_message = True
        elif not line.startswith((" ", "\t")):
            # Apple's linker indents the symbols and the files under its message.
            in_linker_message = False
        if in_linker_message or _ERROR.search(line):
            short = _shortened(line)
            if short not in seen:
                seen.add(short)
                lines.append(short)
    if len(lines) > 14:
        lines[10:-3] = [f"... and {len(lines) - 13} more lines, in the log"]
    return "\n".join(lines)


def _shortened(line: str) -> str:
    """Cut the middle out of a very long line, such as one that spells out a template's type."""
    return line if len(line) <= 400 else f"{line[:250]} ... {line[-145:]}"


@dataclass
class Failures:
    """All that went wrong in one run."""

    #: The first error of each file. A file is compiled twice if the build's own tools use it.
    files: dict[str, str] = field(default_factory=dict)
    #: Bazel's other errors with their output, such as those of a link.
    others: list[str] = field(default_factory=list)

    def report(self) -> str:
        parts = [_list_files(self.files), errors("\n".join(self.others))]
        return "\n".join(part for part in parts if part)


def read_failures(output: Iterable[str]) -> Failures:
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
            return _shortened(line)
    # A compiler that is killed says nothing, so only Bazel's own line tells why.
    return _shortened(message[0])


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

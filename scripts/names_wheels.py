"""Downloads wheels and reads their Python files, for the table of names."""

from __future__ import annotations

import email
import re
import sys
import tempfile
import zipfile
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tfrecipes.envs import installer, pipconfig
from tfrecipes.system import process
from tfrecipes.system.home import new_log
from tfrecipes.system.work_context import WorkContext

PLATFORMS = ("1", "2010", "2014", "_2_27", "_2_28")
_TEXT = re.compile(
    r"#[^\n]*"
    r'|"""[^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*"""'
    r"|'''[^'\\]*(?:(?:\\.|'(?!''))[^'\\]*)*'''"
    r'|"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
    r"|'[^'\\\n]*(?:\\.[^'\\\n]*)*'",
    re.DOTALL,
)
_DEFINITION = re.compile(r"^(?:def|class) +(\w+).*\n(?:[ \t)\]}].*\n|\n)*", re.MULTILINE)
#: A module whose source this is can have any name.
COMPILED = "def __getattr__(): pass\n"
_outlines: dict[tuple[int, int], str] = {}


@dataclass(frozen=True)
class Contents:
    version: str
    requires: dict[str, str]
    #: The outline of each module, by its path without the extension.
    files: dict[str, str]


class Downloader(ExitStack):
    """Fetches wheels with pip, from the index that pip is set up to use."""

    @cached_property
    def _python(self) -> Path:
        tools = Path(self.enter_context(tempfile.TemporaryDirectory()), "tools")
        installer.create_virtualenv(Path(sys.executable), tools, WorkContext(log=self._log))
        return tools / "bin/python"

    @cached_property
    def _log(self) -> Path:
        return new_log("names")

    def read(self, requirement: str, python: str) -> Contents:
        """Read the Linux wheel that pip chooses for this Python, and delete it."""
        platforms = [f"--platform=manylinux{name}_x86_64" for name in PLATFORMS]
        abis = [f"--abi=cp{python.replace('.', '')}{suffix}" for suffix in ("", "m")]
        options = ["--no-deps", "--no-cache-dir", "--only-binary=:all:", *platforms, *abis]
        with tempfile.TemporaryDirectory() as folder:
            pip = [str(self._python), "-m", "pip", "download", "--dest", folder, *options]
            env = pipconfig.pip_variables("download")
            process.run([*pip, f"--python-version={python}", requirement], env=env, log=self._log)
            return read(next(Path(folder).glob("*.whl")))


def read(wheel: Path) -> Contents:
    files = {}
    with zipfile.ZipFile(wheel) as archive:
        for info in archive.infolist():
            path = re.sub(r"^[^/]+\.data/(purelib|platlib)/", "", info.filename)
            stem, _, extension = path.partition(".")
            if re.fullmatch(r"[^/]+\.dist-info/METADATA", path):
                metadata = email.message_from_bytes(archive.read(info))
            elif not re.fullmatch(r"\w+(/\w+)+", stem) or stem.endswith("_test"):
                continue
            elif extension == "py":
                key = (info.CRC, info.file_size)
                if key not in _outlines:
                    _outlines[key] = outline(archive.read(info).decode(errors="replace"))
                files[stem] = _outlines[key]
            elif extension.endswith("so"):
                files.setdefault(stem, COMPILED)
    requires = map(Requirement, metadata.get_all("Requires-Dist", []))
    needed = {
        str(canonicalize_name(x.name)): str(x.specifier)
        for x in requires
        if "extra" not in str(x.marker)
    }
    return Contents(metadata["Version"], needed, files)


def outline(source: str) -> str:
    """Remove comments, long strings and the bodies of definitions, which are slow to parse."""
    return _DEFINITION.sub(_stub, _TEXT.sub(_shorten, source.replace("\r\n", "\n")) + "\n")


def _shorten(match: re.Match[str]) -> str:
    text = match[0]
    if text[0] == "#":
        return ""
    return '""' if len(text) > 200 or "\n" in text else text


def _stub(match: re.Match[str]) -> str:
    """Keep of a definition its name, and the module's variables that it declares as global."""
    declared = re.findall(r"\n\s+global (\w[\w, ]*)", match[0]) if "global " in match[0] else []
    variables = "".join(f"{names.strip(', ')} = None\n" for names in declared)
    return f"def {match[1]}(): pass\n{variables}"

"""One view of a wheel or an environment: files named by their path from `site-packages`."""

from __future__ import annotations

import os
import re
import struct
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

from tfrecipes.envs.prefixes import Prefix
from tfrecipes.model import BadInput
from tfrecipes.tools.audit.binaries import Binary, Deflated, Malformed, Plain

_DOWNLOAD_AGAIN = "Download it again, for example with `pip download --no-deps`."
#: pip installs what is under these folders of a wheel into `site-packages` too.
_DATA = re.compile(r"^[^/]+\.data/(purelib|platlib)/")
#: Files that are never machine code, and are most of any environment.
_SOURCES = (".py", ".pyc", ".pyi", ".h", ".hpp", ".inc", ".txt", ".json", ".td", ".proto")
#: What precedes a member in a zip file: its magic, and the sizes of its name and extra field.
_LOCAL_HEADER = "<4s22xHH"
_ENCRYPTED = 1


class Tree(ABC):
    """A set of files, laid out as they are once installed."""

    def __init__(self, label: str) -> None:
        #: The tree's name in messages.
        self.label = label

    @abstractmethod
    def find(self, name: str) -> Binary | None:
        """Return the file at this path, if there is one."""

    @abstractmethod
    def names(self, folder: str = "") -> Iterator[str]:
        """Yield the paths of all files, or of those under a top-level folder."""

    def candidates(self, folder: str = "") -> Iterator[Binary]:
        """Yield every file that could be machine code."""
        for name in self.names(folder):
            if name.endswith(_SOURCES):
                continue
            binary = self.find(name)
            if binary:
                yield binary


class WheelTree(Tree):
    """A wheel, read without unpacking it."""

    def __init__(self, path: Path) -> None:
        super().__init__(path.name)
        self.path = path
        self._members = {
            _DATA.sub("", info.filename): info for info in _listing(path) if not info.is_dir()
        }
        if not self._members:
            raise BadInput(f"{path} is an empty archive.", _DOWNLOAD_AGAIN)

    def names(self, folder: str = "") -> Iterator[str]:
        return (name for name in self._members if not folder or name.startswith(f"{folder}/"))

    def find(self, name: str) -> Binary | None:
        info = self._members.get(name)
        if info is None:
            return None
        whole = Plain(name, self.path.stat().st_size, self.path, self.path)
        with whole.parsing():
            magic, name_size, extra_size = whole.unpack(_LOCAL_HEADER, info.header_offset)
            if magic != b"PK\3\4":
                raise Malformed("its header is missing")
        start = info.header_offset + struct.calcsize(_LOCAL_HEADER) + name_size + extra_size
        known_method = info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if info.flag_bits & _ENCRYPTED or not known_method:
            raise BadInput(
                f"{name} in {self.path} is encrypted, or packed by another method than deflate.",
                "Pack it again with `python -m wheel pack`.",
            )
        if info.compress_type == zipfile.ZIP_DEFLATED:
            return Deflated(name, info, self.path, start)
        return Plain(name, info.file_size, self.path, self.path, start)

    def metadata(self, file: str, field: str) -> list[str]:
        """Return the values of a field in the wheel's `METADATA` or `WHEEL` file."""
        pattern = re.compile(rf"[^/]+\.dist-info/{file}")
        names = [name for name in self._members if pattern.fullmatch(name)]
        member = self.find(names[0]) if names else None
        if member is None:
            return []
        with member.parsing():
            text = member.read(0, min(member.size, 1 << 16)).decode(errors="replace")
        return re.findall(rf"^{field}: *(.*\S)", text, re.MULTILINE)


class InstalledTree(Tree):
    """A virtualenv's or a conda prefix's packages, with the libraries that conda keeps in `lib`."""

    def __init__(self, prefix: Prefix) -> None:
        super().__init__(prefix.name or str(prefix.path))
        self._prefix = prefix
        self._site = prefix.site_packages

    def find(self, name: str) -> Binary | None:
        path = Path(os.path.normpath(self._site / name))
        if not os.path.isfile(path):
            return None
        return Plain(name, path.stat().st_size, self._prefix.path, path)

    def names(self, folder: str = "") -> Iterator[str]:
        whole_prefix = self._prefix.is_conda and not folder
        top = self._prefix.path / "lib" if whole_prefix else self._site / folder
        seen = set()
        for parent, folders, files in os.walk(top):
            folders[:] = sorted(set(folders) - {"__pycache__", "include"})
            relative = os.path.relpath(parent, self._site)
            for file in sorted(files, reverse=True):  # `libz.so.1.3` before its link `libz.so`.
                path = os.path.join(parent, file)
                real = os.path.realpath(path) if os.path.islink(path) else path
                if real not in seen:
                    seen.add(real)
                    yield file if relative == "." else f"{relative}/{file}"


def _listing(path: Path) -> list[zipfile.ZipInfo]:
    """Return a wheel's members, or say what the file is instead."""
    if path.is_dir():
        raise BadInput(f"{path} is a folder, not a wheel.", "For an environment, use --env.")
    if not path.is_file():
        raise BadInput(f"There is no wheel at {path}.", "Check the path.")
    try:
        with path.open("rb") as stream:
            head = stream.read(64)
    except OSError as error:
        raise BadInput(
            f"Cannot read {path}: {error.strerror}.", "Check its permissions."
        ) from error
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError, struct.error) as error:
        if not head:
            raise BadInput(f"{path} is empty (0 bytes).", _DOWNLOAD_AGAIN) from error
        if head.startswith(b"PK"):
            raise BadInput(
                f"{path} is truncated or damaged: its index is unreadable.", _DOWNLOAD_AGAIN
            ) from error
        what = "a web page" if head.lstrip().startswith(b"<") else "not a zip file"
        raise BadInput(f"{path} is not a wheel: it is {what}.", "Name a .whl file.") from error

"""Reads the package index that pip is set to use: a project's wheels, and files inside a wheel."""

from __future__ import annotations

import io
import json
import re
import zipfile
from dataclasses import dataclass
from datetime import date
from typing import Any
from urllib.parse import urljoin

from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from tfrecipes.envs import pipconfig
from tfrecipes.fetch.client import Client
from tfrecipes.fetch.network import Patience, Route
from tfrecipes.system.work_context import QUIET

DEFAULT_INDEX = "https://pypi.org/simple"
_CLIENT = Client(Patience(stall_seconds=180), Route(netrc=True), QUIET.reporter)


@dataclass(frozen=True)
class WheelFile:
    url: str
    size: int
    uploaded: date
    tags: frozenset[Tag]

    @property
    def is_for_linux_x86_64(self) -> bool:
        return any(re.search("linux.*x86_64", tag.platform) for tag in self.tags)


def wheels(project: str) -> dict[str, list[WheelFile]]:
    """Return the wheels of each final release that was not withdrawn, oldest release first."""
    index = pipconfig.pip_settings().get("index-url", DEFAULT_INDEX)
    page = f"{index.rstrip('/')}/{project}/"
    headers = {"Accept": "application/vnd.pypi.simple.v1+json"}
    body, _ = _CLIENT.read(page, headers)
    files = json.loads(body)["files"]
    found: dict[Version, list[WheelFile]] = {}
    for file in files:
        try:
            _, version, _, tags = parse_wheel_filename(file["filename"])
        except InvalidWheelFilename:
            continue
        if version.is_prerelease or file.get("yanked"):
            continue
        if not file.get("upload-time") or not file.get("size"):
            raise SystemExit(f"The index gives no date or size for {file['filename']}.")
        day = date.fromisoformat(file["upload-time"][:10])
        wheel = WheelFile(urljoin(page, file["url"]), file["size"], day, tags)
        found.setdefault(version, []).append(wheel)
    return {str(version): found[version] for version in sorted(found)}


def open_wheel(wheel: WheelFile, part: int = 64 * 1024) -> zipfile.ZipFile:
    """Open a wheel on the index. Only the parts that are read get downloaded."""
    return zipfile.ZipFile(io.BufferedReader(_Ranges(wheel), buffer_size=part))


def _read_part(url: str, headers: dict[str, str]) -> bytes:
    with _CLIENT.open(url, headers) as reply:
        if reply.status_code != 206:
            raise SystemExit("The index does not serve parts of files. Use one that does.")
        return reply.raw.read()


class _Ranges(io.RawIOBase):
    """A remote file, read with HTTP range requests."""

    def __init__(self, wheel: WheelFile) -> None:
        self.wheel = wheel
        self.position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self.position, io.SEEK_END: self.wheel.size}
        self.position = origins[whence] + offset
        return self.position

    def readinto(self, buffer: Any) -> int:
        end = min(self.position + len(buffer), self.wheel.size)
        if end <= self.position:
            return 0
        headers = {"Range": f"bytes={self.position}-{end - 1}"}
        data = _CLIENT.repeat(lambda: _read_part(self.wheel.url, headers))
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)

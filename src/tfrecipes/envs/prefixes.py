"""A Python environment on disk, and its packages as their installers recorded them."""

from __future__ import annotations

import base64
import csv
import hashlib
import os
import re
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tfrecipes.model import BadInput, version_tuple
from tfrecipes.model.requirements import project_name
from tfrecipes.system import native
from tfrecipes.system.storage import file_sha256

#: The packages that a new virtualenv starts with.
SEED_PACKAGES = frozenset({"pip", "setuptools", "wheel", "pkg-resources"})
#: Installers write these anew.
_NOT_PACKED = ("RECORD", "INSTALLER", "REQUESTED", "uv_cache.json", "uv_build.json")
#: pip puts a `~` at the start of a folder's name while it removes the package.
_INFO_NAME = re.compile(r"(?P<name>[^~].*?)-(?P<version>\d[^-]*)(-.*)?\.(dist|egg)-info")


class RecordedFile(NamedTuple):
    """What an installer recorded about a file. Either field may be empty."""

    sha256: str
    size: str


@dataclass(frozen=True)
class Distribution:
    """One installed package."""

    name: str
    version: str
    #: Its `.dist-info` or `.egg-info`.
    info: Path

    @property
    def pin(self) -> str:
        return f"{self.name}=={self.version}"

    @property
    def is_local(self) -> bool:
        """Return whether it came from a file, folder or URL, so no index may supply it instead."""
        return (self.info / "direct_url.json").is_file()

    @cached_property
    def files(self) -> dict[str, RecordedFile]:
        """Return the package's files, by absolute path."""
        base = self.info.parent
        rows = list(csv.reader(self._read("RECORD").splitlines()))
        if not rows:  # An `.egg-info` lists only names, relative to itself.
            base = self.info
            rows = [[line] for line in self._read("installed-files.txt").splitlines()]
        files = {}
        for row in rows:
            if not row:
                continue
            name, digest, size = [*row, "", ""][:3]
            sha256 = digest.partition("sha256=")[2].rstrip("=")
            files[os.path.normpath(f"{base}/{name}")] = RecordedFile(sha256, size)
        return files

    @property
    def tags(self) -> list[str]:
        """Return the tags of the wheel that the package came from."""
        return re.findall(r"(?m)^Tag: *(\S+)", self._read("WHEEL"))

    def pack(self, folder: Path, prefix: Path) -> None:
        """Build a wheel in `folder` from the package's installed files."""
        record = []
        with zipfile.ZipFile(folder / self._wheel_name(), "w") as wheel:
            for path in map(Path, self.files):
                name = self._name_in_wheel(path, prefix)
                if name is None or not path.is_file():
                    continue
                content = path.read_bytes()
                if path.parent == prefix / native.SCRIPTS:
                    # An installer replaces this line with the path of its own Python.
                    content = re.sub(rb"\A#!.*python.*", b"#!python", content)
                entry = zipfile.ZipInfo.from_file(path, name, strict_timestamps=False)
                wheel.writestr(entry, content)
                digest = _base64(hashlib.sha256(content).hexdigest())
                quoted = name.replace('"', '""')
                record.append(f'"{quoted}",sha256={digest},{len(content)}\n')
            record_name = f"{self.info.name}/RECORD"
            record.append(f"{record_name},,\n")
            wheel.writestr(record_name, "".join(record))

    def _wheel_name(self) -> str:
        """Return the wheel's file name, which joins the tags part by part: `py2.py3-none-any`."""
        split_tags = [tag.split("-") for tag in self.tags]
        parts = [".".join(sorted(set(values))) for values in zip(*split_tags)]
        return f"{self.info.stem}-{'-'.join(parts)}.whl"

    def _name_in_wheel(self, path: Path, prefix: Path) -> str | None:
        """Return the file's name in the wheel, or None if it does not belong there."""
        data = f"{self.info.stem}.data"
        if "__pycache__" in path.parts or (path.parent == self.info and path.name in _NOT_PACKED):
            return None
        if path.is_relative_to(self.info.parent):
            return path.relative_to(self.info.parent).as_posix()
        if path.parent == prefix / native.SCRIPTS:
            entry_points = re.findall(r"(?m)^\s*([^\s=]+)\s*=", self._read("entry_points.txt"))
            if path.name.removesuffix(".exe") in entry_points:  # An installer generates these.
                return None
            return f"{data}/scripts/{path.name}"
        if path.is_relative_to(prefix):
            return f"{data}/data/{path.relative_to(prefix).as_posix()}"
        return None

    def _read(self, name: str) -> str:
        try:
            return (self.info / name).read_text("utf-8", "replace").replace("\0", "")
        except OSError:
            return ""


def distributions(site: Path) -> dict[str, Distribution]:
    """Return the packages in a `site-packages` folder, by normalised name."""
    found = {}
    for path in sorted(site.iterdir()):
        if match := _INFO_NAME.fullmatch(path.name):
            name = project_name(match["name"])
            found[name] = Distribution(name, match["version"], path)
    return found


def has_hash(path: str, hashes: set[str]) -> bool:
    """Return whether the file has one of `hashes`, in base64 or in some wheels' nonstandard hex."""
    try:
        digest = file_sha256(Path(path))
    except OSError:
        return False
    return digest in hashes or _base64(digest) in hashes


def _base64(digest: str) -> str:
    return base64.urlsafe_b64encode(bytes.fromhex(digest)).decode().rstrip("=")


@dataclass(frozen=True)
class Prefix:
    """A Python environment on disk."""

    #: Its real path. A virtualenv must be changed through this, never through a link.
    path: Path
    #: The name by which the user refers to the environment.
    name: str = ""

    @property
    def python(self) -> Path:
        return native.python_in(self.path)

    @property
    def activated_path(self) -> str:
        """Return PATH as activating the environment would make it."""
        folders = map(str, native.program_folders(self.path))
        return os.pathsep.join([*folders, os.environ.get("PATH", os.defpath)])

    @property
    def exists(self) -> bool:
        return self.python.exists() and self.has_packages

    @property
    def has_packages(self) -> bool:
        """Return whether there is a `site-packages`, which is readable even without Python."""
        return bool(native.site_folders(self.path))

    @property
    def is_conda(self) -> bool:
        return (self.path / "conda-meta").is_dir()

    @property
    def site_packages(self) -> Path:
        folders = native.site_folders(self.path)
        if not folders:
            raise BadInput(f"{self.path} has no site-packages folder.", "Name an environment.")
        return max(folders, key=lambda path: version_tuple(native.python_version_of(path)))

    @property
    def python_version(self) -> str:
        """Return the Python version as `X.Y`."""
        return native.python_version_of(self.site_packages)

    def packages(self) -> dict[str, str]:
        """Return the version of each installed project, by normalised name."""
        return {name: each.version for name, each in self.distributions().items()}

    def distributions(self) -> dict[str, Distribution]:
        return distributions(self.site_packages) if self.has_packages else {}


def damaged_packages(prefix: Prefix) -> list[str]:
    """Return the projects with a file that is missing, or that matches no wheel's record of it."""
    owners: dict[str, set[str]] = {}
    hashes: dict[str, set[str]] = {}
    damaged = set()
    for package in prefix.distributions().values():
        has_record = str(package.info / "METADATA") in package.files
        if package.info.suffix == ".dist-info" and not has_record:
            damaged.add(package.name)
        for path, (digest, _) in package.files.items():
            if digest and not path.endswith(".pyc"):
                # Two wheels may hold one path; the later install wins, and that is no damage.
                owners.setdefault(path, set()).add(package.name)
                hashes.setdefault(path, set()).add(digest)
    for path, projects in owners.items():
        if not projects <= damaged and not has_hash(path, hashes[path]):
            damaged |= projects
    return sorted(damaged)

"""The packages in a prefix, as their installers recorded them."""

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

from tfrecipes.model import BadInput, version_tuple
from tfrecipes.model.requirements import project_name
from tfrecipes.system import native
from tfrecipes.system.storage import file_sha256

#: Installers write these anew.
_NOT_PACKED = ("RECORD", "INSTALLER", "REQUESTED")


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
    def files(self) -> dict[str, tuple[str, str]]:
        """Return each file's sha256 and size, by absolute path. Either may be empty."""
        base, rows = self.info.parent, list(csv.reader(self._read("RECORD").splitlines()))
        if not rows:
            base, rows = self.info, [[x] for x in self._read("installed-files.txt").splitlines()]
        return {
            os.path.normpath(f"{base}/{name}"): (digest.partition("sha256=")[2].rstrip("="), size)
            for name, digest, size, *_ in ([*row, "", ""] for row in rows if row)
        }

    @property
    def tags(self) -> list[str]:
        """Return the tags of the wheel that the package came from."""
        return re.findall(r"(?m)^Tag: *(\S+)", self._read("WHEEL"))

    def pack(self, folder: Path, prefix: Path) -> None:
        """Build a wheel in `folder` from the package's installed files."""
        parts = zip(*(tag.split("-") for tag in self.tags))
        tags = "-".join(".".join(sorted(set(part))) for part in parts)
        own, record = f"{self.info.name}/RECORD", []
        with zipfile.ZipFile(folder / f"{self.info.stem}-{tags}.whl", "w") as wheel:
            for path in filter(Path.is_file, map(Path, self.files)):
                if name := self._name_in_wheel(path, prefix):
                    content = path.read_bytes()
                    if path.parent == prefix / native.SCRIPTS:
                        content = re.sub(rb"\A#!.*python.*", b"#!python", content)
                    entry = zipfile.ZipInfo.from_file(path, name, strict_timestamps=False)
                    wheel.writestr(entry, content)
                    digest = _base64(hashlib.sha256(content).hexdigest())
                    quoted = name.replace('"', '""')
                    record.append(f'"{quoted}",sha256={digest},{len(content)}\n')
            wheel.writestr(own, f"{''.join(record)}{own},,\n")

    def _name_in_wheel(self, path: Path, prefix: Path) -> str:
        """Return the file's name in the wheel, or an empty string if an installer generates it."""
        data = f"{self.info.stem}.data"
        if "__pycache__" in path.parts or (path.parent == self.info and path.name in _NOT_PACKED):
            return ""
        if path.is_relative_to(self.info.parent):
            return path.relative_to(self.info.parent).as_posix()
        if path.parent == prefix / native.SCRIPTS:
            made = re.findall(r"(?m)^\s*([^\s=]+)\s*=", self._read("entry_points.txt"))
            return "" if path.name.removesuffix(".exe") in made else f"{data}/scripts/{path.name}"
        if not path.is_relative_to(prefix):
            return ""
        return f"{data}/data/{path.relative_to(prefix).as_posix()}"

    def _read(self, name: str) -> str:
        try:
            return (self.info / name).read_text("utf-8", "replace").replace("\0", "")
        except OSError:
            return ""


def distributions(site: Path) -> dict[str, Distribution]:
    """Return the packages in a `site-packages` folder, by normalised name."""
    found = {}
    for path in sorted(site.iterdir()):
        if match := re.fullmatch(r"([^~].*?)-(\d[^-]*)(-.*)?\.(dist|egg)-info", path.name):
            name = project_name(match[1])
            found[name] = Distribution(name, match[2], path)
    return found


def has_hash(path: str, hashes: set[str]) -> bool:
    """Return whether the file has one of `hashes`, in base64 or in some wheels' nonstandard hex."""
    try:
        digest = file_sha256(Path(path))
    except OSError:
        return False
    return not hashes.isdisjoint({digest, _base64(digest)})


def _base64(digest: str) -> str:
    return base64.urlsafe_b64encode(bytes.fromhex(digest)).decode().rstrip("=")


#: The packages that a new virtualenv starts with.
SEED_PACKAGES = frozenset({"pip", "setuptools", "wheel", "pkg-resources"})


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

"""A Python on a platform, as environment markers, pip and uv each describe it."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from tfrecipes.model.machine import version_tuple
from tfrecipes.model.problems import BadInput

#: The platform of a lock that works on every system, and on its own Python or any later one.
ANY = "any"
#: Shipped Linux locks install on this glibc, unless their TensorFlow needs a later one.
OLDEST_GLIBC = "2.17"
#: The glibc minors that uv has a name for.
_UV_GLIBC = (17, 28, *range(31, 41))
#: The older name of the manylinux tag for each of these glibc minors.
_LEGACY_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
#: A macOS and a glibc that are well past those of any published wheel.
_LATEST_SYSTEM = {"macos": "40", "linux": "2.60"}


@dataclass(frozen=True)
class Target:
    """What a lock is resolved for."""

    python: str
    os: str
    arch: str
    #: The version of glibc or macOS. On Windows it makes no difference.
    system: str

    @classmethod
    def of(cls, python: str, platform: str, glibc: str = OLDEST_GLIBC) -> Target:
        """Return the target for a Python and a `Lock.platform`."""
        if platform == "windows-x86_64":
            return cls(python, "windows", "x86_64", "")
        match = re.fullmatch(r"(?:linux|macos(\d{1,3}(?:\.\d{1,3})?))-(x86_64|arm64)", platform)
        if not match:
            raise BadInput(
                f"{platform!r} is not a platform.",
                "Write linux-x86_64, linux-arm64, windows-x86_64, or a macOS and a CPU such as "
                "macos12-arm64.",
            )
        macos, arch = match.groups()
        if macos:
            return cls(python, "macos", arch, macos)
        return cls(python, "linux", arch, glibc)

    @property
    def platform(self) -> str:
        """Return the platform in the form that `Lock.platform` uses."""
        if self.os == "macos":
            return f"macos{self.system}-{self.arch}"
        return f"{self.os}-{self.arch}"

    def on_latest_system(self) -> Target:
        """Return this target on a system that is new enough for any wheel."""
        return replace(self, system=_LATEST_SYSTEM.get(self.os, self.system))

    @property
    def markers(self) -> dict[str, str]:
        """Return the values of the environment markers that tell targets apart."""
        if self.os == "windows":
            markers = {
                "os_name": "nt",
                "sys_platform": "win32",
                "platform_system": "Windows",
                "platform_machine": "AMD64",
            }
        elif self.os == "macos":
            markers = {
                "os_name": "posix",
                "sys_platform": "darwin",
                "platform_system": "Darwin",
                "platform_machine": self.arch,
            }
        else:
            markers = {
                "os_name": "posix",
                "sys_platform": "linux",
                "platform_system": "Linux",
                "platform_machine": self._cpu,
            }
        markers["python_version"] = self.python
        return markers

    @property
    def pip_platforms(self) -> list[str]:
        """Return the platform tags for wheels, best first. pip itself adds those of older macOS."""
        if self.os == "windows":
            return ["win_amd64"]
        major, minor = (*version_tuple(self.system), 0)[:2]
        if self.os == "macos":
            return [f"macosx_{major}_{minor}_{self.arch}"]
        tags = []
        for glibc in range(minor, 4, -1):  # manylinux starts at glibc 2.5.
            tags.append(f"manylinux_2_{glibc}_{self._cpu}")
            if glibc in _LEGACY_MANYLINUX:
                tags.append(f"{_LEGACY_MANYLINUX[glibc]}_{self._cpu}")
        tags.append(f"linux_{self._cpu}")
        return tags

    @property
    def uv_platform(self) -> str:
        if self.os == "macos":
            return f"{self._cpu}-apple-darwin"
        if self.os == "windows":
            return f"{self._cpu}-pc-windows-msvc"
        glibc = (*version_tuple(self.system), 0, 0)[1]
        if glibc == 27:  # uv has no name for 2.27, which the newest TensorFlow needs.
            glibc = 28
        elif glibc not in _UV_GLIBC:
            older = [known for known in _UV_GLIBC if known < glibc]
            glibc = max(older, default=_UV_GLIBC[0])
        return f"{self._cpu}-manylinux_2_{glibc}"

    @property
    def _cpu(self) -> str:
        return self.arch.replace("arm64", "aarch64")

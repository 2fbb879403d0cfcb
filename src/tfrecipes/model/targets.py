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
        return cls(python, "macos" if match[1] else "linux", match[2], match[1] or glibc)

    @property
    def platform(self) -> str:
        """Return the platform in the form that `Lock.platform` uses."""
        return f"{self.os}{self.system if self.os == 'macos' else ''}-{self.arch}"

    def on_latest_system(self) -> Target:
        """Return this target on a system that is new enough for any wheel."""
        return replace(self, system=_LATEST_SYSTEM.get(self.os, self.system))

    @property
    def markers(self) -> dict[str, str]:
        values = {
            "linux": ("posix", "linux", "Linux", self._cpu),
            "macos": ("posix", "darwin", "Darwin", self.arch),
            "windows": ("nt", "win32", "Windows", "AMD64"),
        }
        names = ("os_name", "sys_platform", "platform_system", "platform_machine")
        own = values.get(self.os, values["linux"])
        return {**dict(zip(names, own)), "python_version": self.python}

    @property
    def pip_platforms(self) -> list[str]:
        """Return the platform tags for wheels, best first. pip itself adds those of older macOS."""
        if self.os == "windows":
            return ["win_amd64"]
        major, minor = (*version_tuple(self.system), 0)[:2]
        if self.os == "macos":
            return [f"macosx_{major}_{minor}_{self.arch}"]
        aliases = {17: ["manylinux2014"], 12: ["manylinux2010"], 5: ["manylinux1"]}
        names = ([f"manylinux_2_{n}", *aliases.get(n, ())] for n in range(minor, 4, -1))
        return [*(f"{name}_{self._cpu}" for pair in names for name in pair), f"linux_{self._cpu}"]

    @property
    def uv_platform(self) -> str:
        if self.os == "macos":
            return f"{self._cpu}-apple-darwin"
        if self.os == "windows":
            return f"{self._cpu}-pc-windows-msvc"
        has = (*version_tuple(self.system), 0, 0)[1]
        # uv has no name for 2.27, which the newest TensorFlow needs.
        glibc = 28 if has == 27 else max(n for n in _UV_GLIBC if n <= max(has, 17))
        return f"{self._cpu}-manylinux_2_{glibc}"

    @property
    def _cpu(self) -> str:
        return self.arch.replace("arm64", "aarch64")

"""Finding the packages behind a failure, from its traceback."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tfrecipes.envs.prefixes import Prefix
from tfrecipes.tables import import_names

#: Stands for the standard library, where a package's name would be.
PYTHON = "(python)"

#: A frame's file, as Python and pytest print it.
_FRAME = re.compile(r'(?m)^\s*File "(.+?)", line \d|^(\S+\.py):\d+: ')
_INSTALLED = re.compile(r"[/\\](?:site|dist)-packages[/\\](.+)")
_STANDARD = re.compile(r"^<frozen|[/\\](lib[/\\]python\d|Lib[/\\])")
_NO_MODULE = re.compile(r"No module named '([\w.]+)'")
_NO_NAME = re.compile(
    r"cannot import name '\w+' from '([\w.]+)'|module '([\w.]+)' has no attribute"
)
_GONE = re.compile(r"^(Import|Attribute)Error: .*\b(deprecated|removed|moved|no longer)\b")
#: These only pass an import or a call along.
_GO_BETWEENS = ("six", "wrapt", "decorator", "absl-py", "pytest", "pluggy", "lazy-loader")


@dataclass(frozen=True)
class Blame:
    """Two parties to a failure: one asked for something that the other does not give."""

    #: The package that asked. It is empty if the project's own code did.
    user: str = ""
    #: The package that lacks a name, or in which the error was raised.
    provider: str = ""
    #: The provider lacks a module or a name, as opposed to failing in some other way.
    lacks_name: bool = False
    #: The module that was asked for, if no installed package has any part of it.
    absent: str = ""


def owners_in(prefix: Prefix) -> dict[str, str]:
    """Return the package that owns each module, to two levels: `google.protobuf` needs both."""
    owners = {}
    site_packages = prefix.site_packages
    for package in prefix.distributions().values():
        for file in package.files:
            if file.endswith((".py", ".so", ".pyd")) and Path(file).is_relative_to(site_packages):
                parts = _module_of(str(Path(file).relative_to(site_packages))).split(".")
                owners[parts[0]] = package.name
                owners[".".join(parts[:2])] = package.name
    return owners


def blame(traceback: str, error: str, owners: Mapping[str, str]) -> Blame:
    """Return the parties to an error. `owners` is from `owners_in`."""
    packages = _packages_in(traceback, owners)
    no_module = _NO_MODULE.search(error)
    no_name = _NO_NAME.search(error)
    if no_module:
        module = no_module[1]
    elif no_name:
        module = no_name[1] or no_name[2]
    else:
        provider = packages[-1] if packages else ""
        user = _last_other(packages, provider)
        # A package may keep a removed module, only to say that it is gone.
        is_gone = not user and bool(_GONE.search(error))
        return Blame(user, provider, lacks_name=is_gone)

    if import_names.is_standard(module.partition(".")[0]):
        provider = PYTHON
    elif no_module and import_names.distribution(module) not in (None, *owners.values()):
        # Under a namespace such as `google`, the first word alone would name the wrong package.
        is_given = any(name in owners.values() for name in import_names.providers(module))
        provider = _owner(module, owners) if is_given else ""
    else:
        provider = _owner(module, owners)
    user = _last_other(packages, provider)
    if not provider:
        return Blame(user, absent=module)
    return Blame(user, provider, lacks_name=True)


def _packages_in(traceback: str, owners: Mapping[str, str]) -> list[str]:
    """Return the package of each frame of the last traceback. The project's own are empty."""
    last = traceback.rpartition("Traceback (most recent call last)")[2]
    packages = []
    for frame in _FRAME.finditer(last):
        path = frame[1] or frame[2]
        if installed := _INSTALLED.search(path):
            package = _owner(_module_of(installed[1]), owners)
            if package and package not in _GO_BETWEENS:
                packages.append(package)
        elif not _STANDARD.search(path):
            packages.append("")
    return packages


def _last_other(packages: list[str], provider: str) -> str:
    for package in reversed(packages):
        if package != provider:
            return package
    return ""


def _module_of(path: str) -> str:
    return ".".join(part.partition(".")[0] for part in re.split(r"[/\\]", path))


def _owner(module: str, owners: Mapping[str, str]) -> str:
    parts = module.split(".")
    return owners.get(".".join(parts[:2])) or owners.get(parts[0], "")

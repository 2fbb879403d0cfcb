"""Which of the user's settings reach the Pythons, pips and virtualenvs that the tool starts.

Those about the index, the proxy, certificates and the cache do. Any other could change what a lock
installs, or where. The `for_*` functions return changes to the variables; None removes one.

`bootstrap.py` imports this before anything is installed, so it needs the standard library alone.
"""

from __future__ import annotations

import configparser
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from tfrecipes.system import native

_PIP_SETTINGS = (
    "index-url",
    "extra-index-url",
    "no-index",
    "find-links",
    "keyring-provider",
    "proxy",
    "retries",
    "timeout",
    "trusted-host",
    "cert",
    "client-cert",
    "cache-dir",
    "no-cache-dir",
)
_PIP_PATHS = ("cert", "client-cert", "cache-dir")
_PIP_ALIASES = {"default-timeout": "timeout", "pypi-url": "index-url"}
#: These change neither where Python finds modules nor which statements it runs.
_PYTHON_VARIABLES = (
    "PYTHONHASHSEED",
    "PYTHONUTF8",
    "PYTHONUNBUFFERED",
    "PYTHONFAULTHANDLER",
    "PYTHONMALLOC",
    "PYTHONPYCACHEPREFIX",
    "PYTHONNOUSERSITE",
    "PYTHONUSERBASE",
)
#: uv's variable for each pip setting.
_UV_VARIABLES = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
    "retries": "UV_HTTP_RETRIES",
    "timeout": "UV_HTTP_TIMEOUT",
}


def with_changes(changes: Mapping[str, str | None]) -> dict[str, str]:
    """Return this process's variables with the changes made, for a child."""
    merged = {**os.environ, **changes}
    return {name: value for name, value in merged.items() if value is not None}


def without(*prefixes: str) -> dict[str, str | None]:
    """Remove each variable whose name has one of these prefixes."""
    return {name: None for name in os.environ if name.startswith(prefixes)}


def for_python() -> dict[str, str | None]:
    return {name: None for name in without("PYTHON") if name not in _PYTHON_VARIABLES}


def for_virtualenv() -> dict[str, str | None]:
    return {**for_python(), **without("VIRTUALENV_"), "VIRTUALENV_CONFIG_FILE": os.devnull}


def for_pip(settings: Mapping[str, str]) -> dict[str, str | None]:
    """Make pip read no configuration file, and pass it the allowed `settings` as variables."""
    variables = {**for_python(), **without("PIP_", "_PIP_")}
    for name in settings.keys() & _PIP_SETTINGS:
        value = settings[name]
        if name in _PIP_PATHS:  # pip may run in another folder.
            value = absolute(value)
        elif name == "find-links":  # Paths become URLs, as pip splits this value at spaces.
            value = " ".join(_as_url(place) for place in value.split())
        variables[f"PIP_{name.upper().replace('-', '_')}"] = value
    return {**variables, "PIP_CONFIG_FILE": os.devnull, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}


def _as_url(place: str) -> str:
    place = absolute(place)
    return Path(place).as_uri() if os.path.isabs(place) else place


def absolute(place: str, folder: str | Path = "") -> str:
    """Return a URL unchanged, or make a path absolute, taking it as relative to `folder`."""
    if "://" in place or place.startswith("file:"):
        return place
    return os.path.abspath(os.path.join(folder, os.path.expanduser(place)))


def pip_files() -> list[Path]:
    """Return pip's configuration files. A later one overrides an earlier one."""
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    system, user = native.pip_folders()
    if os.path.exists(named):  # pip reads a named file in place of the user's own.
        user = []
    paths = [f"{folder}/{native.PIP_CONFIG}" for folder in (*system, *user, sys.prefix)]
    paths.append(named)
    return [Path(path) for path in map(os.path.expanduser, paths) if os.path.isfile(path)]


def read_pip_settings(
    texts: Iterable[tuple[Path, str]], variables: Mapping[str, str], command: str = "install"
) -> dict[str, str]:
    """Return pip's settings by option name. Raise ValueError for a file that is not valid."""
    sections: dict[str, list[tuple[str, str]]] = {"global": [], "install": [], command: []}
    for path, text in texts:
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(text)
        except configparser.Error:  # Its message would quote lines that hold passwords.
            raise ValueError(f"The pip configuration {path} is not a valid INI file.") from None
        for name in sections.keys() & parser.sections():
            sections[name] += parser.items(name)

    # A command's section overrides `global`, and a variable overrides every file.
    pairs = []
    for section in sections.values():
        pairs += section
    for name, value in variables.items():
        if name.startswith("PIP_"):
            pairs.append((name.removeprefix("PIP_"), value))

    settings = {}
    for name, value in pairs:
        option = name.lower().replace("_", "-").lstrip("-")
        if value.strip():
            settings[_PIP_ALIASES.get(option, option)] = value.strip()
    return settings


def is_on(value: str) -> bool:
    """Return whether pip and uv take this value of a setting for true."""
    return value.lower() in ("1", "true", "yes", "on", "y", "t")


def no_index(settings: Mapping[str, str]) -> bool:
    return is_on(settings.get("no-index", ""))


def uv_variables(settings: Mapping[str, str]) -> dict[str, str]:
    """Return variables that make uv look where pip would. The user's own uv variables win."""
    variables = {}
    for option, variable in _UV_VARIABLES.items():
        if value := _value_for_uv(option, settings.get(option, "")):
            variables[variable] = value
    if "UV_EXTRA_INDEX_URL" in variables:  # As in pip, all indexes have equal priority.
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    return {name: value for name, value in variables.items() if name not in os.environ}


def _value_for_uv(option: str, value: str) -> str:
    if option in ("extra-index-url", "trusted-host"):
        return " ".join(value.split())
    if option == "find-links":  # pip ignores a missing folder, but uv would fail.
        places = [os.path.expanduser(place) for place in value.split()]
        return ",".join(place for place in places if "://" in place or os.path.exists(place))
    if option == "timeout":  # uv takes whole seconds.
        return value.partition(".")[0]
    return value

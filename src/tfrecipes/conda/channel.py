"""Where conda-forge is for this user: their conda or mamba settings may name a mirror."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfrecipes.model import BadInput
from tfrecipes.system.credentials import encode_logins
from tfrecipes.system.text import read_text

CHANNEL = "conda-forge"
VARIABLE = "TFRECIPES_CONDA_CHANNEL"


@dataclass(frozen=True)
class _Source:
    """The settings in one file, or in the environment's variables."""

    settings: dict[str, Any]
    #: The keys marked `#!final`, which no later source may change.
    final: frozenset[str] = frozenset()


def channel_url() -> str:
    """Return the URL of the folder that holds `linux-64` and `noarch`, with no final slash."""
    url = os.environ.get(VARIABLE) or _configured_url(_merged_settings()) or _public_url()
    url = encode_logins(url)
    if "://" not in url:
        url = Path(url).expanduser().resolve().as_uri()
    return url.rstrip("/")


def _public_url() -> str:
    from rattler import Channel

    return Channel(CHANNEL).base_url.rstrip("/")


def _configured_url(settings: Mapping[str, Any]) -> str | None:
    """Return the mirror of conda-forge that the settings name, if they name one."""
    # Only mamba reads these. Miniforge ships the public address here, which names no mirror.
    mirrors = _urls_for_channel(settings.get("mirrored_channels"))
    if mirrors and mirrors[0] != _public_url():
        return mirrors[0]

    if members := _urls_for_channel(settings.get("custom_multichannels")):
        return members[0]

    for url in _urls(settings.get("channels")) + _urls(settings.get("default_channels")):
        if url.endswith(f"/{CHANNEL}"):
            return url

    # These two name the folder above the channel.
    parents = _urls_for_channel(settings.get("custom_channels"))
    parents += _urls(settings.get("channel_alias"))
    if parents:
        return f"{parents[0]}/{CHANNEL}"
    return None


def _urls_for_channel(table: object) -> list[str]:
    """Return conda-forge's URLs from a setting that has an entry for each channel."""
    if not isinstance(table, dict):
        return []
    return _urls(table.get(CHANNEL))


def _urls(value: object) -> list[str]:
    """Return the URLs in a setting that holds one value or a list. Bare names are left out."""
    items = value if isinstance(value, list) else [value]
    urls = []
    for item in items:
        if not isinstance(item, str):
            continue
        url = os.path.expandvars(item).rstrip("/")
        if "://" in url:
            urls.append(url)
    return urls


def _merged_settings() -> dict[str, Any]:
    """Merge the user's settings. As in conda, a later source wins unless a key is `#!final`."""
    sources = [_read_file(path) for path in _settings_files()]
    sources.append(_read_variables())

    settings: dict[str, Any] = {}
    final: set[str] = set()
    for source in sources:
        for key, value in source.settings.items():
            if key in final:
                continue
            earlier = settings.get(key)
            if isinstance(value, dict) and isinstance(earlier, dict):
                settings[key] = {**earlier, **value}
            elif isinstance(value, list) and isinstance(earlier, list):
                settings[key] = value + earlier
            else:
                settings[key] = value
        final |= source.final
    return settings


def _read_variables() -> _Source:
    settings: dict[str, Any] = {}
    if alias := os.environ.get("CONDA_CHANNEL_ALIAS") or os.environ.get("MAMBA_CHANNEL_ALIAS"):
        settings["channel_alias"] = alias
    for key in ("channels", "default_channels"):
        value = os.environ.get(f"CONDA_{key.upper()}", "")
        if channels := re.findall(r"[^,\s]+", value):
            settings[key] = channels
    return _Source(settings)


def _settings_files() -> list[Path]:
    """Return the files on the search path. A place on it may be a folder of YAML files."""
    files = []
    for place in _search_path():
        path = Path(os.path.expanduser(place))
        for candidate in (path, *sorted(path.glob("*.y*ml"))):
            if os.path.isfile(candidate):
                files.append(candidate)
    return files


def _search_path() -> list[str]:
    """Return the places where conda and mamba look for settings, lowest priority first."""
    places = []

    # The system's settings, then those of each installation.
    above_conda = os.path.dirname(os.path.dirname(os.environ.get("CONDA_EXE", "")))
    conda_root = os.environ.get("CONDA_ROOT", above_conda)
    mamba_root = os.environ.get("MAMBA_ROOT_PREFIX")
    for folder in ("/etc/conda", "/var/lib/conda", mamba_root, conda_root):
        if folder:
            places += _places_in(folder, "condarc")
            places.append(f"{folder}/.mambarc")

    # The user's.
    config_home = os.environ.get("XDG_CONFIG_HOME")
    for tool in ("conda", "mamba"):
        if config_home:
            places += _places_in(f"{config_home}/{tool}", f"{tool}rc")
        places += _places_in(f"~/.config/{tool}", f"{tool}rc")
        places += _places_in(f"~/.{tool}", f"{tool}rc")
        places.append(f"~/.{tool}rc")

    # The active environment's, then the files that variables name.
    if active := os.environ.get("CONDA_PREFIX"):
        places += _places_in(active, "condarc")
        places.append(f"{active}/.mambarc")
    for variable in ("CONDARC", "MAMBARC"):
        if named := os.environ.get(variable):
            places.append(named)
    return places


def _places_in(folder: str, name: str) -> list[str]:
    return [f"{folder}/.{name}", f"{folder}/{name}", f"{folder}/{name}.d"]


def _read_file(path: Path) -> _Source:
    import yaml

    fix = f"Correct it, or name the channel's URL in {VARIABLE}."
    # Settings pasted from a web page bring its no-break spaces, which YAML takes for letters.
    text = read_text(path, "conda settings file", max_kb=256).replace("\xa0", " ")
    try:
        settings = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)  # The message itself could quote a token.
        where = f"{path}:{mark.line + 1}" if mark else path
        raise BadInput(f"The conda settings in {where} are not valid YAML.", fix) from None
    if settings is None:  # The file is empty, or holds only comments.
        settings = {}
    if not isinstance(settings, dict):
        raise BadInput(f"The conda settings in {path} are not `key: value` lines.", fix)
    final = re.findall(r"(?m)^(\w+) *:.*#!final\s*$", text)
    return _Source(settings, frozenset(final))

"""Where conda-forge is for this user: their conda or mamba settings may name a mirror."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tfrecipes.model import BadInput
from tfrecipes.system.credentials import encode_logins
from tfrecipes.system.text import read_text

CHANNEL = "conda-forge"
VARIABLE = "TFRECIPES_CONDA_CHANNEL"


def channel_url() -> str:
    """Return the URL of the folder that holds `linux-64` and `noarch`, with no final slash."""
    url = encode_logins(os.environ.get(VARIABLE) or _configured(_settings()) or _public())
    return (url if "://" in url else Path(url).expanduser().resolve().as_uri()).rstrip("/")


def _public() -> str:
    from rattler import Channel

    return Channel(CHANNEL).base_url.rstrip("/")


def _configured(settings: Mapping[str, Any]) -> str:
    def urls(value: object) -> list[str]:
        expanded = (os.path.expandvars(url).rstrip("/") for url in _strings(value))
        return [url for url in expanded if "://" in url]

    def entry(key: str) -> list[str]:
        table = settings.get(key)
        return urls(table.get(CHANNEL) if isinstance(table, dict) else None)

    # Only mamba reads these. Miniforge ships the public address here, which names no mirror.
    mirrored = entry("mirrored_channels")[:1]
    listed = urls(settings.get("channels")) + urls(settings.get("default_channels"))
    parents = entry("custom_channels") + urls(settings.get("channel_alias"))
    choices = [
        *(url for url in mirrored if url != _public()),
        *entry("custom_multichannels"),
        *(url for url in listed if url.endswith(f"/{CHANNEL}")),
        *(f"{url}/{CHANNEL}" for url in parents),
    ]
    return next(iter(choices), "")


def _strings(value: object) -> list[str]:
    return [item for item in (value if isinstance(value, list) else [value]) if type(item) is str]


def _settings() -> dict[str, Any]:
    """Merge the user's settings. As in conda, a later source wins unless a key is `#!final`."""
    settings: dict[str, Any] = {}
    closed: set[str] = set()
    for source, final in (*map(_read, _files()), (_variables(), set())):
        for key, value in source.items():
            before = settings.get(key)
            if isinstance(value, dict) and isinstance(before, dict):
                value = {**before, **value}
            elif isinstance(value, list) and isinstance(before, list):
                value = value + before
            if key not in closed:
                settings[key] = value
        closed |= final
    return settings


def _variables() -> dict[str, Any]:
    found: dict[str, Any] = {}
    if alias := os.environ.get("CONDA_CHANNEL_ALIAS") or os.environ.get("MAMBA_CHANNEL_ALIAS"):
        found["channel_alias"] = alias
    for key in ("channels", "default_channels"):
        if named := re.findall(r"[^,\s]+", os.environ.get(f"CONDA_{key.upper()}", "")):
            found[key] = named
    return found


def _files() -> Iterator[Path]:
    """Yield the files on conda's and mamba's search paths, lowest priority first."""
    variables = os.environ

    def within(folder: str, name: str = "condarc") -> list[str]:
        return [f"{folder}/{file}" for file in (f".{name}", name, f"{name}.d")]

    root = os.path.dirname(os.path.dirname(variables.get("CONDA_EXE", "")))
    roots = (variables.get("MAMBA_ROOT_PREFIX"), variables.get("CONDA_ROOT", root))
    configs = list(filter(None, (variables.get("XDG_CONFIG_HOME"), "~/.config")))
    places: list[str] = []
    for folder in filter(None, ("/etc/conda", "/var/lib/conda", *roots)):
        places += [*within(folder), f"{folder}/.mambarc"]
    for name in ("conda", "mamba"):
        for folder in (*(f"{config}/{name}" for config in configs), f"~/.{name}"):
            places += within(folder, f"{name}rc")
        places.append(f"~/.{name}rc")
    if active := variables.get("CONDA_PREFIX"):
        places += [*within(active), f"{active}/.mambarc"]
    places += filter(None, (variables.get("CONDARC"), variables.get("MAMBARC")))
    for path in (Path(os.path.expanduser(place)) for place in places):
        yield from filter(os.path.isfile, (path, *sorted(path.glob("*.y*ml"))))


def _read(path: Path) -> tuple[dict[str, Any], set[str]]:
    """Return a file's settings, and those of its keys that no later source may change."""
    import yaml

    fix = f"Correct it, or name the channel's URL in {VARIABLE}."
    # Settings pasted from a web page bring its no-break spaces, which YAML takes for letters.
    text = read_text(path, "conda settings file", max_kb=256).replace("\xa0", " ")
    try:
        data = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)  # The message itself could quote a token.
        where = f"{path}:{mark.line + 1}" if mark else path
        raise BadInput(f"The conda settings in {where} are not valid YAML.", fix) from None
    if not isinstance(data, (dict, type(None))):
        raise BadInput(f"The conda settings in {path} are not `key: value` lines.", fix)
    return data or {}, set(re.findall(r"(?m)^(\w+) *:.*#!final\s*$", text))

"""The user's uv settings, cut down to those about the index, the proxy, certificates and the cache.

uv cannot be told to read only a part of its files. So it reads none, and is given one of ours.
"""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomli

from tfrecipes.model import BadInput
from tfrecipes.system import native, surroundings
from tfrecipes.system.text import read_text

#: The prefixes of the allowed variables. `UV_INDEX` covers each index's credentials.
_VARIABLES = (
    # The indexes.
    "UV_INDEX",
    "UV_DEFAULT_INDEX",
    "UV_EXTRA_INDEX_URL",
    "UV_FIND_LINKS",
    "UV_OFFLINE",
    "UV_PROXY_INDEX",
    # Logging in.
    "UV_KEYRING_PROVIDER",
    "UV_CREDENTIALS_DIR",
    "UV_AUTH_TOKEN",
    "UV_API_KEY",
    "UV_S3_ENDPOINT_URL",
    "UV_GCS_ENDPOINT_URL",
    "UV_AZURE_ENDPOINT_URL",
    # Connections.
    "UV_HTTP_",
    "UV_REQUEST_TIMEOUT",
    "UV_CONCURRENT_DOWNLOADS",
    "UV_INSECURE_HOST",
    "UV_NATIVE_TLS",
    "UV_SYSTEM_CERTS",
    # The cache.
    "UV_CACHE_DIR",
    "UV_LINK_MODE",
)
#: The keys of uv's files whose values may be paths, relative to the file.
_PLACES = ("index", "index-url", "extra-index-url", "find-links")
#: All the allowed keys.
_KEYS = (
    *_PLACES,
    "no-index",
    "index-strategy",
    "keyring-provider",
    "offline",
    "http-proxy",
    "https-proxy",
    "no-proxy",
    "concurrent-downloads",
    "allow-insecure-host",
    "native-tls",
    "system-certs",
    "link-mode",
)


@contextmanager
def for_uv() -> Iterator[dict[str, str | None]]:
    """Yield the changes to the variables for uv, which are valid until the block ends."""
    variables: dict[str, str | None] = {
        name: None for name in surroundings.without("UV_") if not name.startswith(_VARIABLES)
    }
    settings: dict[str, Any] = {}
    for path, table in _tables():
        _merge(settings, table, path.parent)
    if not settings:
        yield {**variables, "UV_NO_CONFIG": "1"}
        return
    text = "".join(f"{key} = {_toml(value)}\n" for key, value in settings.items())
    with private_config(text) as file:
        yield {**variables, "UV_CONFIG_FILE": file}


@contextmanager
def private_config(text: str) -> Iterator[str]:
    """Yield the path of a temporary uv.toml. It is closed, or Windows would not let uv open it."""
    # Only its owner can enter such a folder, which matters because an index may have a password.
    with tempfile.TemporaryDirectory(prefix="tfrecipes-") as folder:
        file = Path(folder, "uv.toml")
        file.write_bytes(text.encode())
        yield str(file)


def _tables() -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield each file that uv would read here, with its table, highest priority first."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        if named != os.devnull:
            yield Path(named), _read(Path(named)) or {}
        return
    if _is_on("UV_NO_CONFIG"):
        return
    here = Path.cwd()
    project_files = []
    for folder in (here, *here.parents):
        project_files += [folder / "uv.toml", folder / "pyproject.toml"]
    system, user = native.uv_folders()

    # uv reads one file at each level: the project's, the user's and the system's.
    levels = [project_files, [Path(user, "uv.toml")]]
    if not _is_on("UV_NO_SYSTEM_CONFIG"):
        levels.append([Path(folder, "uv.toml") for folder in system])
    for paths in levels:
        for path in paths:
            readable = os.path.isfile(path) and os.access(path, os.R_OK)
            if readable and (table := _read(path)) is not None:
                yield path, table
                break


def _is_on(variable: str) -> bool:
    return surroundings.is_on(os.environ.get(variable, ""))


def _read(path: Path) -> dict[str, Any] | None:
    """Return uv's table in this file, or None for a project that has none."""
    text = read_text(path, "uv configuration")
    is_project = path.name == "pyproject.toml"
    try:
        table: Any = tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        if is_project and "tool.uv" not in text:
            return None
        # Ignoring the file could fetch a package with a private name from the public index.
        raise BadInput(
            f"The uv configuration {path} is not valid TOML: {error}.",
            "Fix it, or set UV_NO_CONFIG=1 to do without it.",
        ) from error
    if is_project:
        tools = table.get("tool")
        table = tools.get("uv") if isinstance(tools, dict) else None
    return table if isinstance(table, dict) else None


def _merge(settings: dict[str, Any], table: dict[str, Any], folder: Path) -> None:
    """Merge a lower-priority file's allowed keys as uv would: join lists, keep other values."""
    for key, value in table.items():
        if key not in _KEYS:
            continue
        if key in _PLACES:
            value = _located(value, folder)
        if key not in settings:
            settings[key] = value
        elif isinstance(value, list) and isinstance(settings[key], list):
            settings[key] += [item for item in value if not _is_overridden(item, settings[key])]
    if isinstance(table.get("pip"), dict):
        _merge(settings.setdefault("pip", {}), table["pip"], folder)


def _is_overridden(index: Any, stronger: list[Any]) -> bool:
    """Return whether `index` repeats a name or the default in `stronger`, which uv forbids."""
    if not isinstance(index, dict):
        return False
    for other in stronger:
        if not isinstance(other, dict):
            continue
        for key in ("name", "default"):
            if index.get(key) and index[key] == other.get(key):
                return True
    return False


def _located(value: Any, folder: Path) -> Any:
    """Return `value` with each path made absolute, and each index's date limit removed."""
    if isinstance(value, str):
        return surroundings.absolute(value, folder)
    if isinstance(value, list):
        return [_located(item, folder) for item in value]
    if isinstance(value, dict):
        index = dict(value)
        index.pop("exclude-newer", None)
        if "url" in index:
            index["url"] = _located(index["url"], folder)
        return index
    return value


def _toml(value: Any) -> str:
    """Write a value as inline TOML, whose strings, numbers and booleans are spelled as in JSON."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(value[key])}" for key in value) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)

"""The user's pip settings, and their meaning for uv, which reads none of them."""

from __future__ import annotations

import os
from collections.abc import Mapping

from tfrecipes.model import BadInput
from tfrecipes.system import surroundings
from tfrecipes.system.text import read_text

#: For each pip setting, this gives uv's variable and the separator between its values.
_FOR_UV = {
    "index-url": ("UV_INDEX_URL", None),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
    "cert": ("SSL_CERT_FILE", None),
    "client-cert": ("SSL_CLIENT_CERT", None),
    "proxy": ("ALL_PROXY", None),
    "retries": ("UV_HTTP_RETRIES", None),
    "timeout": ("UV_HTTP_TIMEOUT", None),
}


def pip_settings(command: str = "install", *, files_only: bool = False) -> dict[str, str]:
    """Return the settings that pip would read from its files and variables, by option name."""
    texts = [(path, read_text(path, "pip configuration")) for path in surroundings.pip_files()]
    try:
        return surroundings.read_pip_settings(texts, {} if files_only else os.environ, command)
    except ValueError as error:
        raise BadInput(str(error), "Fix it: `pip config list` shows the line.") from error


def pip_variables(command: str = "install") -> dict[str, str | None]:
    """Return the changes to the environment variables for any pip that the tool starts."""
    return surroundings.for_pip(pip_settings(command))


def no_index(settings: Mapping[str, str]) -> bool:
    return settings.get("no-index", "").lower() in ("1", "true", "yes", "on", "y", "t")


def uv_variables(settings: Mapping[str, str]) -> dict[str, str]:
    """Return variables that make uv look where pip would. The user's own uv variables win."""
    variables = {}
    for name, (variable, separator) in _FOR_UV.items():
        values = settings.get(name, "").split() if separator else [settings.get(name, "")]
        if name == "find-links":  # pip ignores a missing folder, but uv would fail.
            paths = map(os.path.expanduser, values)
            values = [path for path in paths if "://" in path or os.path.exists(path)]
        if name == "timeout":
            values = [values[0].partition(".")[0]]
        if any(values):
            variables[variable] = (separator or "").join(values)
    if "UV_EXTRA_INDEX_URL" in variables:  # As in pip, all indexes have equal priority.
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    return {name: value for name, value in variables.items() if name not in os.environ}

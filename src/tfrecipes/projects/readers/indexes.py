"""The named indexes of `pyproject.toml`: uv's, Poetry's and PDM's."""

from __future__ import annotations

import os
import re
from urllib.parse import quote

from tfrecipes.projects.readers.source import Source
from tfrecipes.projects.readers.tables import Table, listed, table
from tfrecipes.resolve.ties import is_public


def url_of(source: Source, index: Table) -> str:
    """Return an index's URL, with the login that uv's or Poetry's variables give for its name."""
    url = str(index.get("url", ""))
    if url and "://" not in url and "$" not in url:
        return (source.path.parent / url.replace("\0", "")).resolve().as_uri()
    name = re.sub(r"\W", "_", str(index.get("name", ""))).upper()
    for prefix in (f"UV_INDEX_{name}", f"POETRY_HTTP_BASIC_{name}"):
        user = quote(os.environ.get(f"{prefix}_USERNAME", ""), safe="")
        password = quote(os.environ.get(f"{prefix}_PASSWORD", ""), safe="")
        if (user or password) and "@" not in url:
            return url.replace("://", f"://{user}:{password}@", 1)
    return url


def tie_to_named(source: Source, name: str, index_name: object, indexes: object, at: str) -> None:
    """Tie a package to the index of that name in a file's list of indexes."""
    wanted = str(index_name).lower()
    for index in map(table, listed(indexes)):
        if str(index.get("name")).lower() != wanted or "url" not in index:
            continue
        if index.get("format") == "flat":
            source.refuse(name, at, f"the flat index {wanted}, which cannot serve one name alone")
        else:
            source.tie(name, url_of(source, index), at)
        return
    if wanted != "pypi":  # Every tool knows this one without being told.
        source.refuse(name, at, f"the index {wanted}, whose URL the file does not give")


def read_uv(source: Source, uv: Table) -> None:
    origin = source.find("index")
    for index in map(table, listed(uv.get("index"))):
        url = url_of(source, index)
        if not url or index.get("explicit") or is_public(url):
            continue
        if index.get("format") == "flat":
            source.add(f"--find-links {url}", origin)
        elif index.get("default"):
            source.add(f"--index-url {url}", origin)
        else:  # To uv, this index hides the namesakes on all later ones.
            source.add_first_index(url)
    for settings in (uv, table(uv, "pip")):
        for url in map(str, listed(settings.get("index-url"))):
            if not is_public(url):
                source.add(f"--index-url {url}", origin)
        for url in map(str, listed(settings.get("extra-index-url"))):
            source.add_first_index(url)


def read_poetry(source: Source, poetry: Table) -> None:
    has_main_index = False
    for index in map(table, listed(poetry.get("source"))):
        url, priority = url_of(source, index), index.get("priority")
        if not url or priority == "explicit":
            continue
        is_primary = index.get("default") or priority in ("default", "primary")
        if is_primary and not has_main_index:
            has_main_index = True
            source.add(f"--index-url {url}", source.find_key("url"))
        else:
            source.add(f"--extra-index-url {url}", source.find_key("url"))


def read_pdm(source: Source, pdm: Table) -> None:
    for index in map(table, listed(pdm.get("source"))):
        url, origin = url_of(source, index), source.find_key("url")
        patterns = [str(pattern) for pattern in listed(index.get("include_packages"))]
        if not url:
            continue
        if index.get("type") == "find_links":
            source.add(f"--find-links {url}", origin)
            for pattern in patterns:
                source.refuse(pattern, origin, "a page of links, which cannot serve one name alone")
        elif index.get("name") == "pypi" or "*" in patterns:
            source.add(f"--index-url {url}", origin)
        else:
            source.add(f"--extra-index-url {url}", origin)
            for pattern in patterns:
                source.tie(pattern, url, origin)

"""Which reader a file gets, by its name."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from tfrecipes.projects.readers import (
    conda_files,
    dockerfile,
    pip_files,
    pipenv,
    pyproject,
    python_version,
    readme,
    setup_cfg,
    setup_py,
    toml_locks,
)
from tfrecipes.projects.readers.source import Source
from tfrecipes.resolve.requirements import MAX_KB


@dataclass(frozen=True)
class Format:
    read: Callable[[Source], None]
    #: The names that are looked for in a project, in lower case.
    names: str
    #: The further names that it can have when the user names the file.
    other_names: str = ""
    #: For a lock, the file that it was made from.
    made_from: str = ""
    max_kb: int = 2048


PIP = Format(
    pip_files.read,
    r"(.*[-_.])?(requirements?|reqs|constraints)([-_.\d].*)?\.(txt|in|pip)|requirements(-.*)?\.lock",
    max_kb=MAX_KB,
)
CONDA = Format(
    conda_files.read, r"(.*[-_.])?(environment|env|conda)([-_.].*)?\.ya?ml", r".*\.ya?ml"
)
DOCKER = Format(dockerfile.read, r"(docker|container)file([-_.].*)?|.*\.dockerfile")
README = Format(readme.read, r"readme(\.(md|markdown|rst|txt))?", r".*\.(md|rst)")
#: The weightiest first.
FORMATS = (
    Format(
        toml_locks.read,
        r"(uv|poetry|pdm)\.lock|pylock\.toml",
        r"pylock\..*\.toml",
        made_from="pyproject.toml",
        max_kb=MAX_KB,
    ),
    Format(pipenv.read_lock, r"pipfile\.lock", made_from="pipfile", max_kb=MAX_KB),
    PIP,
    CONDA,
    Format(pipenv.read, "pipfile"),
    Format(pyproject.read, r"pyproject\.toml", r".*\.toml"),
    Format(setup_cfg.read, r"setup\.cfg", r".*setup.*\.cfg"),
    Format(setup_py.read, r"setup\.py", r".*setup.*\.py"),
    Format(python_version.read, r"\.python-version|runtime\.txt"),
    DOCKER,
    README,
)


def format_of(name: str) -> Format:
    """Return the format of a file that the user names. Any unknown name is a pip file's."""
    if name.lower().endswith(".txt"):
        return PIP
    known = (x for x in FORMATS if re.fullmatch(f"{x.names}|{x.other_names}", name.lower()))
    return next(known, PIP)

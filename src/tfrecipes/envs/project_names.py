"""Choosing a name for a project's environment, which no other project may have."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from tfrecipes.envs import environments, project_link
from tfrecipes.model import BadInput
from tfrecipes.system.home import home
from tfrecipes.system.storage import exclusive


def name_for(project: Path) -> str:
    """Return the folder's name, with a suffix if another environment has that name already."""
    plain = re.sub(r"[^\w.-]+", "-", project.name).strip(".-")[:50] or "project"
    key = project_link.key(project)
    names = [plain, f"{plain}-{key[:6]}", f"{plain}-{key[:9]}"]
    # A project keeps the name that it has, even if a shorter one has become free.
    for name in names:
        stored = environments.stored_at(home() / "envs" / name)
        if stored and project_link.belongs_to(stored, project):
            return name
    for name in names:
        is_taken = os.path.lexists(home() / "envs" / name)
        if not is_taken and not environments.is_path(name):
            return name
    raise BadInput(f"Other environments have the names {', '.join(names)}.", "Add --env NAME.")


@contextmanager
def reserved(project: Path, env: str, waiting: Callable[[str], None]) -> Iterator[str]:
    """Yield `env`, or else a name for the project, and keep other projects from taking it."""
    while True:
        name = env or name_for(project)
        with _lock(name, waiting):
            # Another project may have taken the name while this one waited.
            if env or name == name_for(project):
                yield name
                return


def _lock(name: str, waiting: Callable[[str], None]) -> AbstractContextManager[None]:
    name = environments.name_of(environments.location(name))
    # On macOS and Windows, `Model` and `model` are one link.
    return exclusive(f"the name {name.casefold()}", waiting)


def refuse_if_anothers(project: Path, env: str) -> None:
    """Refuse an environment of another project, unless that one's folder is gone."""
    link = environments.location(env)
    path = environments.stored_at(link) or link
    owner = project_link.project_of(path)
    if owner and owner.is_dir() and not project_link.belongs_to(path, project):
        raise BadInput(
            f"The environment {env} belongs to the project {owner}.",
            "Give --env another name, or add --fresh to build it anew for this project.",
        )

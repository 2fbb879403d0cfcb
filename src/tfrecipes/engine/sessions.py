"""How recipes become Nox sessions, and where those get their Pythons and tools."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from tfrecipes.engine.catalogue import catalogue
from tfrecipes.envs import installer
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.machines.pythons import ensure_python
from tfrecipes.model import ENV, Environment, RecipesError
from tfrecipes.model.selection import takes_python
from tfrecipes.system.storage import using_home
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tables.profiles import PROFILES


@dataclass(frozen=True)
class RecipeSession:
    """How a recipe runs as a Nox session."""

    recipe: str
    summary: str
    pythons: list[str] | None
    #: True if it uses the session's virtualenv. A conda recipe makes a named environment instead.
    in_virtualenv: bool
    #: True if the recipe works on a TensorFlow that is already installed.
    needs_tensorflow: bool
    takes_python: bool

    def flags(self, python: str) -> list[str]:
        chosen = ["--python", python] if python and self.takes_python else []
        env = f"nox-{self.recipe}-{python}" if python else f"nox-{self.recipe}"
        return [*chosen, "--env", env]


def recipe_sessions(
    *, but: Collection[str], warn: Callable[[str], None]
) -> Iterator[RecipeSession]:
    """Yield a session for each recipe not named in `but`, and call `warn` for each broken one."""
    recipes = catalogue()
    for problem in recipes.broken.values():
        warn(problem.cause)
    for name, recipe in recipes.recipes.items():
        if name in but:
            continue
        try:
            plan = recipes.plan(name, PROFILES[recipe.example])
        except (RecipesError, KeyError, TypeError, NameError) as error:
            warn(f"{name} has no session: {error}")
            continue
        own_pythons = []
        for action in plan.actions():
            if isinstance(action, Environment) and action.at == ENV:
                own_pythons.append(action.python)
        needs_tensorflow = plan.uses_environment and not plan.makes_environment
        yield RecipeSession(
            recipe=name,
            summary=recipe.summary,
            pythons=list(recipe.pythons or own_pythons) or None,
            in_virtualenv=bool(own_pythons) or needs_tensorflow,
            needs_tensorflow=needs_tensorflow,
            takes_python=takes_python(recipe.options),
        )


def why_impossible(version: str) -> str:
    """Return why no session can use this Python here, or an empty string if one can."""
    from tfrecipes.conda.install import this_platform

    if version == "3.7" and this_platform() == "macos-arm64":
        return "Neither Python 3.7 nor a TensorFlow for it was released for Apple silicon"
    return ""


def supply_python(version: str, ctx: WorkContext) -> Path:
    """Return the interpreter that `setup` would use for this `X.Y`, installing it if needed."""
    with using_home(ctx.reporter.note):
        return ensure_python(version, ctx)


def install_dev_tools(virtualenv: Path, checkout: Path, lock_name: str) -> None:
    """Sync a virtualenv to a development lock, and make the checkout's source importable."""
    prefix = Prefix(virtualenv)
    lock = checkout / "constraints" / "tool" / f"{lock_name}.txt"
    installer.uv(["pip", "sync", "--python", prefix.python, "--require-hashes", lock])
    line = f"import sys; sys.path.append({str(checkout / 'src')!a})\n"
    (prefix.site_packages / "tfrecipes.pth").write_text(line)

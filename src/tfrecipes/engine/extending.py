"""The options with which a recipe adds to an environment that exists."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfrecipes.envs import environments
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.records import KEPT_LOCK, Record
from tfrecipes.knowledge import cuda
from tfrecipes.model import BadInput, Requirement, Requirements, Tie
from tfrecipes.resolve.ties import indexes_in
from tfrecipes.system.text import read_text
from tfrecipes.tables import releases


def continuing(options: type, given: Mapping[str, Any], env: str) -> dict[str, Any]:
    """Add the release, Python, GPU and packages of `env` to `given`, unless it names others."""
    path = environments.stored_at(environments.location(env))
    fields = {field.name: field for field in dataclasses.fields(options)}
    theirs: Requirements = given.get("requirements") or Requirements(env, ())
    named = {line.name for line in theirs.items}
    chosen = given.keys() & {"tf", "lock"} or named.intersection(releases.DISTRIBUTIONS)
    if not (path and Prefix(path).has_packages and "tf" in fields) or chosen:
        return dict(given)
    prefix, record = Prefix(path), Record.read(path)
    locked = record.installed(path)
    release = next((name for name in releases.DISTRIBUTIONS if name in locked), None)
    if prefix.is_conda or release is None or release in record.wheels:
        raise BadInput(
            f"The TensorFlow in {env} is not an official wheel, and this recipe would replace it.",
            "Give --env a new name, or add the packages with that environment's pip.",
        )
    found: dict[str, Any] = {"tf": locked[release], "python": prefix.python_version}
    if "base" in fields:
        has_cuda = cuda.has_libraries(locked)
        device = "metal" if releases.METAL in locked else "cuda" if has_cuda else "cpu"
        bases = fields["base"].metadata.get("choices", ())
        found.update(("base", base) for base in bases if base.endswith(f"-{device}"))
    found.update(given)
    if found["python"] == prefix.python_version:  # The pins may have no wheels for another.
        local = [name for name, each in prefix.distributions().items() if each.is_local]
        # A defective version that an earlier lock of ours chose must not become the user's pin.
        defects = releases.installed_defects(locked)
        unwanted = [defect.package for defect in defects if defect.pin not in record.own_pins]
        pins = tuple(
            Requirement(name, f"{name}=={version}", KEPT_LOCK)
            for name, version in locked.items()
            if name not in (*releases.OF_ONE_RELEASE, *named, *local, *unwanted)
        )
        # A package that came from a private index must come from there again.
        kept = read_text(path / KEPT_LOCK, "lock") if (path / KEPT_LOCK).is_file() else ""
        ties = tuple(Tie(name, index, KEPT_LOCK) for name, index in indexes_in(kept).items())
        found["requirements"] = dataclasses.replace(
            theirs, items=(*theirs.items, *pins), ties=(*theirs.ties, *ties)
        )
    return {name: value for name, value in found.items() if name in fields}

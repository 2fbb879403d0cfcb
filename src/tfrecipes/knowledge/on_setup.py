"""For a recipe that adds packages to the TensorFlow that `setup` would install."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace

from tfrecipes.knowledge.installs import InstallOptions
from tfrecipes.model import SETUP, Requirement, Requirements, Use, option


@dataclass(frozen=True)
class SetupOptions(InstallOptions):
    """The flags of a recipe that builds on `setup`. Subclass it to add more."""

    gpu: bool = option(True, "Use the GPU if the machine has one that TensorFlow can drive.")


def use_setup(options: SetupOptions, packages: Mapping[str, str]) -> Use:
    """Return the steps of the recipe that `setup` would run, with more packages in its lock.

    `packages` maps each requirement to the reason for it. They are resolved together with
    TensorFlow's bounds, so none of them can replace a package that TensorFlow needs.
    """
    # A recipe that lacks one of the options is still a candidate, unless the user set that one.
    given = {}
    for flag in fields(SetupOptions):
        value = getattr(options, flag.name)
        if value != flag.default:
            given[flag.name] = value
    if options.lock:  # An exported lock has the packages already.
        return Use(SETUP, options=given)

    ours = [Requirement.of(text, origin="pins.toml", reason=why) for text, why in packages.items()]
    theirs = options.requirements or Requirements("the recipe's packages", ())
    given["requirements"] = replace(theirs, items=(*theirs.items, *ours))
    return Use(SETUP, options=given)

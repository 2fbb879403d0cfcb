"""What a recipe is to install, in terms that all recipes share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from tfrecipes.model.requirements import Requirements

CPU = "cpu"
DEVICES = (CPU, "cuda", "metal")


@dataclass(frozen=True)
class Selection:
    """What has been decided before a recipe plans. An empty field is left to the recipe.

    The engine decides in these terms. This class alone knows which options stand for them.
    """

    release: str = ""
    python: str = ""
    requirements: Requirements | None = None
    lock: Requirements | None = None
    #: One of `DEVICES`.
    device: str = ""

    @classmethod
    def split(cls, options: Mapping[str, Any]) -> tuple[Selection, dict[str, Any]]:
        """Return what these options select, and the options that are the recipe's own affair."""
        others = dict(options)
        device = _device_of(others.get("base", ""))
        if others.get("gpu") is False:
            del others["gpu"]
            device = CPU
        selection = cls(
            release=others.pop("tf", ""),
            python=others.pop("python", ""),
            requirements=others.pop("requirements", None),
            lock=others.pop("lock", None),
            device=device,
        )
        return selection, others

    def suits(self, options_type: type) -> bool:
        """Return whether a recipe with these options can be told all that is selected."""
        return self._by_option().keys() <= _names(options_type)

    def as_options(self, options_type: type) -> dict[str, Any]:
        """Return the values that tell a recipe of this selection, as far as it has the options."""
        selected = self._by_option()
        values = {}
        for option in fields(options_type):
            if option.name in selected:
                values[option.name] = selected[option.name]
            elif option.name == "gpu" and self.device == CPU and isinstance(option.default, bool):
                values[option.name] = False
            elif option.name == "base" and self.device:
                for base in option.metadata.get("choices", ()):
                    if _device_of(base) == self.device:
                        values[option.name] = base
        return values

    def _by_option(self) -> dict[str, Any]:
        values = {
            "tf": self.release,
            "python": self.python,
            "requirements": self.requirements,
            "lock": self.lock,
        }
        return {name: value for name, value in values.items() if value}


def takes_release(options_type: type) -> bool:
    return "tf" in _names(options_type)


def takes_python(options_type: type) -> bool:
    return "python" in _names(options_type)


def can_leave_gpu_out(options_type: type) -> bool:
    return "gpu" in _names(options_type)


def _names(options_type: type) -> set[str]:
    return {option.name for option in fields(options_type)}


def _device_of(recipe: object) -> str:
    """Return the device that ends a recipe's name, or an empty string."""
    ending = str(recipe).rpartition("-")[2]
    return ending if ending in DEVICES else ""

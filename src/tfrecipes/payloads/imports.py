"""Acts once the user's script has imported a module."""

from __future__ import annotations

import importlib.util
import sys
from types import ModuleType
from typing import Any, Callable


def after_import(name: str, callback: Callable[[ModuleType], None]) -> None:
    """Call `callback` with the module, as soon as it has been imported.

    The script must be the one to import it, because the script may set variables beforehand.
    """
    sys.meta_path.insert(0, _Watcher(name, callback))


class _Watcher:
    def __init__(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        self._name = name
        self._callback = callback
        self._is_searching = False

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True  # The search below asks every finder again.
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_tell(module: ModuleType) -> None:
            execute(module)
            self._callback(module)

        spec.loader.exec_module = execute_and_tell
        return spec

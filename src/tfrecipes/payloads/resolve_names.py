"""Imports a project's third-party modules and looks up the names that it takes from them.

Each step goes into a journal before it is taken, so that a crash or a hang can be named.
"""

from __future__ import annotations

import faulthandler
import importlib
import importlib.machinery
import json
import os
import re
import sys
import traceback
from types import ModuleType
from typing import Any, TextIO

_NO_DISPLAY = re.compile(
    r"no display name|\$DISPLAY|KeyError: 'DISPLAY'|(connect to|open|acquire) (the )?(X )?display"
    r"|NoSuchDisplay|DisplayConnectionError|DisplayNameError|failed to acquire X connection"
    r"|'headless' is currently running",
    re.IGNORECASE,
)
_TRACEBACK_SIZE = 20_000


class ProjectCode(ImportError):
    """An import led into the project's folder, as it does when that is installed in place."""


def refuse_code_in(folder: str) -> None:
    """Make any import from the project's folder raise `ProjectCode`, so its code never runs.

    Python's own prefixes and the working folder are exempt, if they lie inside it.
    """

    def as_prefix(path: str) -> str:
        return os.path.join(os.path.realpath(path), "")

    project = as_prefix(folder)
    places = map(as_prefix, (sys.prefix, sys.base_prefix, os.getcwd()))
    exempt = tuple(place for place in places if place.startswith(project))
    loader = importlib.machinery.SourceFileLoader
    get_code = loader.get_code

    def guarded(self: Any, fullname: str) -> Any:
        path = os.path.realpath(self.path)
        if path.startswith(project) and not path.startswith(exempt):
            raise ProjectCode(fullname)
        return get_code(self, fullname)

    loader.get_code = guarded  # type: ignore[method-assign]


class Failed(Exception):
    """The argument is the error of a module that failed before."""


class Resolver:
    """Looks up dotted names, and remembers the modules that failed to import."""

    def __init__(self, journal: TextIO, failed: dict[str, str]) -> None:
        self.journal = journal
        self.failed = failed
        self.tracebacks: dict[str, str] = {}

    def note(self, **entry: str) -> None:
        print(json.dumps(entry), file=self.journal, flush=True)

    def check(self, name: str, module: str) -> None:
        """Note why a name does not resolve. The error is empty if it does."""
        try:
            self.resolve(name, module)
        except ProjectCode:
            self.note(name=name, error="")
        except Failed as error:
            self.note(name=name, error=str(error), traceback=self.tracebacks.get(str(error), ""))
        except BaseException as error:
            text = traceback.format_exc()[-_TRACEBACK_SIZE:]
            print(text, file=sys.stderr)
            self.tracebacks[last_line(error)] = text
            self.note(name=name, error=last_line(error), traceback=text)
        else:
            self.note(name=name, error="")

    def resolve(self, name: str, module: str) -> None:
        """Import `module`, then follow the rest of the name through modules and classes."""
        parts = name.split(".")
        found: Any = None
        for count, part in enumerate(parts, 1):
            step = ".".join(parts[:count])
            if step in self.failed:
                raise Failed(self.failed[step])
            self.note(name=name, step=step)
            if count <= module.count(".") + 1:
                found = self.load(step)
            elif isinstance(found, ModuleType) or step == f"{module}.{part}":
                found = self.member(found, part, step)
            elif isinstance(found, type):
                found = getattr(found, part)
            else:
                return  # The attributes of an instance or a function may be set later.

    def load(self, module: str) -> ModuleType:
        try:
            return importlib.import_module(module)
        except ProjectCode:
            raise
        except BaseException as error:
            # A second attempt would meet a half-imported package, and fail in another way.
            self.failed[module] = last_line(error)
            raise

    def member(self, parent: Any, part: str, step: str) -> Any:
        """Return an attribute, or else the submodule of that name."""
        try:
            return getattr(parent, part)
        except AttributeError as error:
            missing = error
        try:
            return importlib.import_module(step)
        except ModuleNotFoundError as error:
            # If it is the submodule itself that is absent, the AttributeError says more.
            if f"{step}.".startswith(f"{error.name}."):
                raise missing from None
            raise


def last_line(error: BaseException) -> str:
    """Return the last line of an exception, or nothing if it only asks for a display."""
    text = "".join(traceback.format_exception_only(type(error), error))
    if _NO_DISPLAY.search(text):
        return ""
    lines = [line.strip() for line in text.splitlines() if re.search(r"\w", line)]
    if len(lines) > 1 and lines[0].endswith("Error:"):  # The message starts on a new line.
        lines[:2] = [f"{lines[0]} {lines[1]}"]
    # The last line of a long message is often mere advice, so the first goes with it.
    if len(lines) > 1 and not isinstance(error, SyntaxError):
        return f"{lines[0][:200]} ... {lines[-1][:200]}"
    return lines[-1][:400]


def main(request: dict[str, Any]) -> dict[str, Any]:
    refuse_code_in(request["folder"])
    del sys.argv[1:]  # Some packages parse the command line when they are imported.
    with open(request["journal"], "a") as journal:
        resolver = Resolver(journal, request["failed"])
        for name, module in request["uses"]:
            # This timer needs no Python code to run, so it also ends a hang in native code.
            faulthandler.dump_traceback_later(request["seconds"], exit=True, file=2)
            resolver.check(name, module)
    faulthandler.cancel_dump_traceback_later()
    return {}

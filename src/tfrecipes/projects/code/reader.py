"""What a project's code uses, gathered from all of its files."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tfrecipes.model import Problem
from tfrecipes.projects.code import syntax
from tfrecipes.projects.code.local_modules import LocalModules
from tfrecipes.projects.code.skimming import skim
from tfrecipes.projects.code.uses import FOLLOWED, Found, Uses, find_uses
from tfrecipes.projects.code.walk import Listing
from tfrecipes.projects.facts import Code, Use
from tfrecipes.tables import import_names

#: Later files are skimmed, which finds the same uses but not every syntax error.
READ_IN_FULL = 200
#: These files build, document or release a project, and do not run with it.
_TOOLING = re.compile(
    r"(^|/)(setup|noxfile|toxfile|versioneer|fabfile|pavement|dodo|ez_setup|hatch_build)\.py$"
    r"|(^|/)(docs?|sphinx)\w*/(.*/)?conf\.py$"
)
_AUXILIARY = re.compile(
    r"(^|/)(tests?|testing|examples?|benchmarks?|docs?|scripts?|demos?|tutorials?|samples?)/"
    r"|(^|/)(test_[^/]*|[^/]*_test|conftest)\.py$",
    re.IGNORECASE,
)


def is_tooling(path: str) -> bool:
    return bool(_TOOLING.search(path))


class CodeReader:
    """Takes a project's files one at a time, so that only one is in memory."""

    def __init__(self, listing: Listing) -> None:
        self.problems: list[Problem] = []
        self._local = LocalModules([*listing.code, *listing.unread])
        self._local_names = self._local.top_level()
        self._has_main_code = any(
            not (_AUXILIARY.search(path) or is_tooling(path)) for path in listing.code
        )
        self._imports: dict[str, Use] = {}
        self._names: dict[str, Use] = {}
        self._optional: set[str] = set()
        self._assigned: set[str] = set()
        self._python2: list[str] = []
        self._files = 0

    def add(self, path: str, texts: Sequence[tuple[str, str]]) -> None:
        """Read a file's text, or a notebook's cells. A cell has a label, and a file has none."""
        auxiliary = self._has_main_code and bool(_AUXILIARY.search(path))
        try:
            parts, uses = self._read(path, texts, auxiliary)
        except RecursionError:
            self.problems.append(Problem(f"{path} nests its expressions too deeply to be read."))
            return
        if broken := [label or parsed.broken_line for label, parsed in parts if parsed.broken_line]:
            self.problems.append(
                Problem(
                    f"{path}:{broken[0]} is not valid Python.",
                    "Correct it, because some of the file's imports may have been missed.",
                )
            )
        self._files += 1
        self._assigned |= uses.assigned
        is_script = any(label or "__main__" in text for label, text in texts)
        changes_path = any("sys.path" in text for _, text in texts)
        is_python2 = any(parsed.is_python2 for _, parsed in parts)
        for found in uses.found:
            top = found.name.partition(".")[0]
            if import_names.is_standard(top) and not import_names.is_python2_only(top):
                continue
            if self._local.holds(found.name, path, is_script=is_script, changes_path=changes_path):
                self._local_names.add(top)
            elif import_names.is_python2_only(top):
                is_python2 |= not (found.optional or found.deferred)
            elif found.optional:
                if found.module:
                    self._optional.add(top)
            else:
                if found.module:
                    _merge(self._imports, found, auxiliary)
                if top in FOLLOWED:
                    _merge(self._names, found, auxiliary)
        if is_python2:
            self._python2.append(path)

    def _read(
        self, path: str, texts: Sequence[tuple[str, str]], auxiliary: bool
    ) -> tuple[list[tuple[str, syntax.Parsed]], Uses]:
        def is_known(name: str) -> bool:
            return name in self._names and self._names[name].auxiliary <= auxiliary

        may_skim = self._files >= READ_IN_FULL and path.endswith(".py")
        if may_skim and (skimmed := skim(path, texts[0][1], is_known)):
            return [("", skimmed[0])], skimmed[1]
        parts = [(label, syntax.parse(text)) for label, text in texts]
        return parts, find_uses(path, parts)

    def code(self) -> Code:
        required = {name.partition(".")[0] for name in self._imports}
        assigned = tuple(f"{name}." for name in self._assigned)
        return Code(
            imports=_sorted(self._imports.values()),
            optional_imports=frozenset(self._optional - required),
            names=_sorted(
                use
                for use in self._names.values()
                if use.module or not f"{use.name}.".startswith(assigned)
            ),
            local_modules=frozenset(self._local_names - required),
            python2=tuple(self._python2),
            files=self._files,
        )


def _merge(uses: dict[str, Use], found: Found, auxiliary: bool) -> None:
    """Record a use. Its origin is the first of the places where the code needs it most."""
    known = uses.get(found.name)
    if known is None:
        uses[found.name] = Use(found.name, found.origin, found.deferred, auxiliary, found.module)
        return
    if (auxiliary, found.deferred) < (known.auxiliary, known.deferred):
        known = replace(known, origin=found.origin, auxiliary=auxiliary)
    if known.deferred and not found.deferred:
        known = replace(known, deferred=False)
    if len(found.module) > len(known.module):
        known = replace(known, module=found.module)
    uses[found.name] = known


def _sorted(uses: Iterable[Use]) -> tuple[Use, ...]:
    return tuple(sorted(uses, key=lambda use: use.name))

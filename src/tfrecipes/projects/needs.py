"""One list of what a project needs, from all its files and from the imports of its code."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement as Parsed
from packaging.specifiers import SpecifierSet

from tfrecipes.knowledge.user_requirements import for_target, why_foreign
from tfrecipes.model import Requirement, Requirements, Tie
from tfrecipes.model.requirements import project_name
from tfrecipes.model.targets import Target
from tfrecipes.projects.changes import Change, shown
from tfrecipes.projects.facts import Declaration, Project, Use
from tfrecipes.projects.readers.source import ties_for
from tfrecipes.projects.reading import BUILT_ON_TENSORFLOW
from tfrecipes.resolve.requirements import guessed_name
from tfrecipes.resolve.ties import refusal_of
from tfrecipes.tables import import_names, releases

_NIGHTLY = re.compile(r"tf-nightly(-.+)?")


@dataclass(frozen=True)
class Needs:
    """What a project needs on one Python and platform."""

    #: Its packages and constraints, apart from TensorFlow.
    requirements: Requirements
    #: The lines that say which TensorFlow.
    tensorflow: tuple[Requirement, ...]
    #: The versions that install commands give, and those that prose mentions. They bind nothing.
    commanded: tuple[Requirement, ...]
    mentioned: tuple[Requirement, ...]
    #: The lines of `requirements` that no file declares, with the import that needs each.
    undeclared: dict[Requirement, Use]
    #: The packages that only side or optional code imports. They are not in `requirements`.
    optional: dict[Requirement, Use]
    changes: tuple[Change, ...]
    #: The project's TensorFlow pins that the rest of its freeze outweighs.
    overruled: tuple[Requirement, ...] = ()

    @property
    def lines(self) -> tuple[Requirement, ...]:
        return (*self.requirements.items, *self.requirements.constraints)


def needs_of(project: Project, target: Target) -> Needs:
    def ported(lines: Iterable[Requirement]) -> tuple[Requirement, ...]:
        released = tuple(_as_release(line) for line in lines)
        return for_target(Requirements("", released), target)[0].items

    firm = [each for each in project.declarations if not each.is_hint]
    own = {project_name(each.name) for each in firm if each.name}
    items = _weightiest([ported(each.items) for each in firm])
    items = [line for line in items if line.name not in own | project.skipped]
    constraints = _weightiest([ported(each.constraints) for each in firm])
    options, ties = index_settings(project)

    # Extras, and the install commands of any README or notebook, explain an undeclared import.
    hints = main_hints(project)
    offers = [ported(each.optional) for each in firm]
    offers += [ported(each.items) for each in hints]
    for each in project.declarations:
        if each.is_hint and each not in hints:  # A side notebook's pin must move nothing.
            offers.append(tuple(without_versions(line) for line in ported(each.items)))
    withheld = own | project.skipped | {tie.name for tie in ties if tie.refusal}
    undeclared = {}
    optional = {}
    for line, use in _undeclared(
        project.code.imports, items, _weightiest(offers), withheld
    ).items():
        if use.side or use.deferred:
            optional[line] = use
        else:
            undeclared[line] = use

    # An extra is the only place where many projects name their TensorFlow.
    tensorflow = tensorflow_lines([*items, *constraints])
    extras = tensorflow_lines(line for each in firm for line in ported(each.optional))
    if not tensorflow and len({line.specifier for line in extras}) == 1:
        tensorflow = extras[:1]

    requirements = Requirements(
        str(project.folder),
        _without_tensorflow([*items, *undeclared]),
        _without_tensorflow(constraints),
        options,
        ties,
    )
    declared = [line for each in firm for line in each.items]
    changes = [*_left_out(project), *_porting_changes(declared, ported(declared), target)]
    return Needs(
        requirements=requirements,
        tensorflow=tensorflow,
        commanded=tuple(_weightiest([ported(each.items) for each in hints])),
        mentioned=tuple(_weightiest([ported(each.constraints) for each in hints])),
        undeclared=undeclared,
        optional=optional,
        changes=tuple(dict.fromkeys(changes)),
    )


def main_hints(project: Project) -> list[Declaration]:
    """Return the hints, except those of side notebooks, which must not move the release."""
    side = {entry.path for entry in project.code.entry_points if not entry.is_main}
    return [each for each in project.declarations if each.is_hint and each.path not in side]


def index_settings(project: Project) -> tuple[tuple[str, ...], tuple[Tie, ...]]:
    """Return the index options for the whole project, and the ties of single names."""
    options = next((each.options for each in project.declarations if each.options), ())
    lines = [line for each in project.declarations if not each.is_hint for line in each.items]
    declared = {line.name for line in lines}
    ties: list[Tie] = []
    for each in project.declarations:
        for tie in each.ties:
            # That the author once used a file of their own does not outweigh a declared package.
            if each.is_hint and tie.refusal and tie.name in declared:
                continue
            # Nor need TensorFlow, which has no namesake, come from the mirror that they once used.
            if each.is_hint and tie.name in releases.DISTRIBUTIONS:
                continue
            ties.append(tie)
        if each.options != options:  # Another file's indexes hold for its own lines.
            ties += ties_for((*each.items, *each.optional), each.options)
    ties += [tie for tie in project.empty_submodules if tie.name not in declared]
    placed = {line.name for line in lines if line.is_direct}
    return options, tuple(tie for tie in ties if tie.name not in placed)


def why_refused(project: Project, module: str) -> str:
    """Return why no index may give an imported module, or an empty string if one may."""
    _, ties = index_settings(project)
    for name in sorted(providers(module)):
        if why := refusal_of(name, ties):
            return why
    return ""


def names_tensorflow(project: Project) -> bool:
    """Return whether its code or its files name TensorFlow, Keras or a library built on them."""
    if any(file.uses_tensorflow for file in project.code.files.values()):
        return True
    for each in project.declarations:
        if any(BUILT_ON_TENSORFLOW.match(line.name) for line in (*each.items, *each.optional)):
            return True
    return False


def unknown_imports(project: Project, needs: Needs) -> list[Use]:
    """Return an import of each module that is not in the table, and that no package is named for.

    A declared package may still bring such a module under a name of its own.
    """
    lines = (*needs.requirements.items, *needs.optional)
    named = {line.name or guessed_name(line.text) for line in lines} | project.skipped
    named |= {tie.name for tie in needs.requirements.ties if tie.refusal}
    unknown: dict[str, Use] = {}
    for use in _most_needed_first(project.code.imports):
        if _is_tensorflow(use) or import_names.distribution(use.name) or use.alternatives:
            continue
        if not any(_gives(name, use) for name in named):
            unknown.setdefault(use.top_level, use)
    return list(unknown.values())


def providers(module: str) -> set[str]:
    """Return the packages that may give a module: the table's, and the one of the same name."""
    names = (*import_names.providers(module), module.partition(".")[0])
    return {project_name(name) for name in names}


def tensorflow_lines(lines: Iterable[Requirement]) -> tuple[Requirement, ...]:
    return tuple(line for line in lines if line.name in releases.DISTRIBUTIONS and line.specifier)


def without_versions(line: Requirement) -> Requirement:
    if line.is_direct:
        return line
    parsed = Parsed(line.text)
    parsed.specifier = SpecifierSet()
    return replace(line, text=str(parsed))


def _without_tensorflow(lines: Iterable[Requirement]) -> tuple[Requirement, ...]:
    return tuple(line for line in lines if line.name not in releases.DISTRIBUTIONS)


def _as_release(line: Requirement) -> Requirement:
    """Read a nightly build or a wheel's URL as the TensorFlow release that it was made near."""
    is_wheel = line.name in releases.DISTRIBUTIONS and line.is_direct
    if not (is_wheel or _NIGHTLY.fullmatch(line.name)):
        return line
    version = re.search(r"(?:==|-)(\d+\.\d+)\.\d", line.text)
    text = f"tensorflow=={version[1]}.*" if version else "tensorflow"
    return replace(line, name="tensorflow", text=text)


def _left_out(project: Project) -> list[Change]:
    changes = []
    for each in project.declarations:
        for line in each.left_out:
            text = f"Left out {line.text} ({line.origin}): {line.reason}."
            changes.append(Change("left-out", project_name(line.text), text))
        for item in each.items:
            if item.name in project.skipped and not each.is_hint:
                changes.append(Change.left_out(item, "You passed --skip."))
    return changes


def _porting_changes(
    declared: Sequence[Requirement], ported: Sequence[Requirement], target: Target
) -> list[Change]:
    names_at = defaultdict(list)
    for line in ported:
        names_at[line.origin].append(line.name)
    changes = []
    for line in declared:
        now = names_at[line.origin]
        if line.name not in now and (why := why_foreign(line.name, target)):
            changes.append(Change.left_out(line, f"{why}."))
        elif len(now) == 1 and now != [line.name] and not line.marker:
            changes.append(Change("moved", line.name, f"Read {shown(line)} as {now[0]}."))
    return changes


def _weightiest(files: Sequence[Sequence[Requirement]]) -> list[Requirement]:
    """Return each package's lines from the first file that says the most about it."""
    chosen: dict[str, list[Requirement]] = {}
    for lines in files:
        by_name = defaultdict(list)
        for line in lines:
            by_name[line.name or line.text].append(line)
        for name, group in by_name.items():
            if name not in chosen or _detail(group) > _detail(chosen[name]):
                chosen[name] = group
    return [line for group in chosen.values() for line in group]


def _detail(lines: Sequence[Requirement]) -> int:
    """Rank a place over a version, which an index could meet too, and that over a bare name."""
    if any(line.is_direct for line in lines):
        return 2
    return 1 if any(line.specifier for line in lines) else 0


def _is_tensorflow(use: Use) -> bool:
    return use.top_level in ("tensorflow", "tensorflow_core")


def _most_needed_first(imports: Iterable[Use]) -> list[Use]:
    return sorted(imports, key=lambda use: (use.side, use.deferred))


def _gives(package: str, use: Use) -> bool:
    """Return whether a package that the project names is the one for this import."""
    if package in providers(use.name):
        return True
    if import_names.distribution(use.name):
        return False
    # For a module that the table lacks, `python-foo-bar` in a README explains `import foobar`.
    bare = re.sub(r"^python-|-(python|py)$", "", package).replace("-", "")
    return bare == use.top_level.lower().replace("_", "")


def _undeclared(
    imports: Iterable[Use],
    items: Sequence[Requirement],
    offered: Sequence[Requirement],
    withheld: set[str],
) -> dict[Requirement, Use]:
    """Return a line for each import that no item gives: an offered one, or else the table's."""
    named = withheld | {line.name or guessed_name(line.text) for line in items}
    added = {}
    for use in _most_needed_first(imports):
        branches = (use, *use.alternatives)
        if any(_is_tensorflow(each) for each in branches):
            continue
        if any(_gives(name, each) for name in named for each in branches):
            continue
        lines = [line for line in offered if _gives(line.name or guessed_name(line.text), use)]
        if lines:
            line = max(lines, key=lambda line: line.is_direct)
        elif name := import_names.distribution(use.name):
            line = Requirement(project_name(name), name, use.origin)
        else:
            continue
        added[line] = use
        named.add(line.name or guessed_name(line.text))
    return added

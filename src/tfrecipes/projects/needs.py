"""One list of what a project needs, from all its files and from the imports of its code."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tfrecipes.knowledge.user_requirements import for_target, why_foreign
from tfrecipes.model import Requirement, Requirements, Tie
from tfrecipes.model.requirements import project_name
from tfrecipes.model.targets import Target
from tfrecipes.projects.changes import Change, shown
from tfrecipes.projects.facts import Project, Use
from tfrecipes.projects.readers.source import ties_for
from tfrecipes.resolve.requirements import guessed_name
from tfrecipes.resolve.ties import refusal_of
from tfrecipes.tables import import_names, releases

#: Gigabytes each, so an import in a test or an example alone does not add them.
_OTHER_FRAMEWORKS = ("torch", "torchvision", "torchaudio", "jax", "jaxlib", "mxnet", "paddlepaddle")
_NIGHTLY = re.compile(r"tf-nightly(-.+)?")


@dataclass(frozen=True)
class Needs:
    """What a project needs on one Python and platform."""

    #: Its packages and constraints, apart from TensorFlow.
    requirements: Requirements
    #: The lines that say which TensorFlow.
    tensorflow: tuple[Requirement, ...]
    #: Versions that a README or a notebook mentions. They guide a choice and bind nothing.
    hints: tuple[Requirement, ...]
    #: The lines of `requirements` that no file declares, with the import that needs each.
    undeclared: dict[Requirement, Use]
    changes: tuple[Change, ...]

    @property
    def lines(self) -> tuple[Requirement, ...]:
        return (*self.requirements.items, *self.requirements.constraints)


def needs_of(project: Project, target: Target) -> Needs:
    firm = [each for each in project.declarations if not each.is_hint]
    changes = [
        Change("left-out", project_name(x.text), f"Left out {x.text} ({x.origin}): {x.reason}.")
        for each in project.declarations
        for x in each.left_out
    ]

    def ported(lines: Iterable[Requirement]) -> tuple[Requirement, ...]:
        lines = (_released(line) for line in lines)
        return for_target(Requirements("", tuple(lines)), target)[0].items

    declared = [line for each in firm for line in each.items]
    changes += _porting_changes(declared, ported(declared), target)
    own = {project_name(each.name) for each in firm if each.name}
    items = [x for x in _weightiest([ported(each.items) for each in firm]) if x.name not in own]
    constraints = _weightiest([ported(each.constraints) for each in firm])
    hinted = (each for each in project.declarations if each.is_hint)
    hints = _weightiest([ported((*each.items, *each.constraints)) for each in hinted])
    optional = _weightiest(
        [ported(x.items if x.is_hint else x.optional) for x in project.declarations]
    )
    options, ties = index_settings(project)
    refused = {tie.name for tie in ties if tie.refusal}
    undeclared = _undeclared(project.code.imports, items, optional, own | refused)

    # An extra or a notebook's cell is the only place where many projects name their TensorFlow.
    tensorflow = _tensorflow([*items, *constraints])
    extras = _tensorflow(x for each in firm for x in ported(each.optional))
    if not tensorflow and len({line.specifier for line in extras}) == 1:
        tensorflow = extras[:1]
    requirements = Requirements(
        str(project.folder),
        tuple(x for x in (*items, *undeclared) if x.name not in releases.DISTRIBUTIONS),
        tuple(x for x in constraints if x.name not in releases.DISTRIBUTIONS),
        options,
        ties,
    )
    return Needs(requirements, tensorflow, tuple(hints), undeclared, tuple(dict.fromkeys(changes)))


def index_settings(project: Project) -> tuple[tuple[str, ...], tuple[Tie, ...]]:
    """Return the index options for the whole project, and the ties of single names."""
    options = next((each.options for each in project.declarations if each.options), ())
    firm = [each for each in project.declarations if not each.is_hint]
    declared = {line.name for each in firm for line in each.items}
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
    placed = {line.name for each in firm for line in each.items if line.is_direct}
    return options, tuple(tie for tie in ties if tie.name not in placed)


def why_refused(project: Project, module: str) -> str:
    """Return why no index may give an imported module, or an empty string if one may."""
    _, ties = index_settings(project)
    for name in sorted(_providers(Use(module, ""))):
        if why := refusal_of(name, ties):
            return why
    return ""


def uses_tensorflow(project: Project) -> bool:
    """Return whether its code or its files name TensorFlow, Keras or a library built on them."""
    lines = (x for each in project.declarations for x in (*each.items, *each.optional))
    names = {line.name for line in lines} | {use.name for use in project.code.imports}
    names |= project.code.optional_imports
    built_on_it = re.compile(r"tensorflow|keras|tf[-_]|tflearn|tensorlayer|tensorpack|sonnet")
    return bool(project.code.names) or any(map(built_on_it.match, names))


def unknown_imports(project: Project, needs: Needs) -> list[Use]:
    """Return an import of each module that is not in the table, and that no package is named for.

    A declared package may still bring such a module under a name of its own.
    """
    named = {line.name for line in needs.requirements.items}
    named |= {tie.name for tie in needs.requirements.ties if tie.refusal}
    unknown: dict[str, Use] = {}
    for use in project.code.imports:
        is_known = _is_tensorflow(use) or import_names.distribution(use.name)
        if not is_known and named.isdisjoint(_providers(use)):
            unknown.setdefault(use.name.partition(".")[0], use)
    return list(unknown.values())


def _released(line: Requirement) -> Requirement:
    """Read a nightly build or a wheel's URL as the TensorFlow release that it was made near."""
    if not (
        _NIGHTLY.fullmatch(line.name) or (line.name in releases.DISTRIBUTIONS and line.is_direct)
    ):
        return line
    version = re.search(r"(?:==|-)(\d+\.\d+)\.\d", line.text)
    text = f"tensorflow=={version[1]}.*" if version else "tensorflow"
    return replace(line, name="tensorflow", text=text)


def _porting_changes(
    declared: Sequence[Requirement], ported: Sequence[Requirement], target: Target
) -> list[Change]:
    names_at: dict[str, list[str]] = {}
    for line in ported:
        names_at.setdefault(line.origin, []).append(line.name)
    changes = []
    for line in declared:
        now = names_at.get(line.origin, [])
        if line.name not in now and (why := why_foreign(line.name, target)):
            changes.append(Change.left_out(line, f"{why}."))
        elif len(now) == 1 and now != [line.name] and ";" not in line.text:
            changes.append(Change("moved", line.name, f"Read {shown(line)} as {now[0]}."))
    return changes


def _weightiest(files: Sequence[Sequence[Requirement]]) -> list[Requirement]:
    """Return each package's lines from the first file that says the most about it."""
    chosen: dict[str, list[Requirement]] = {}
    for lines in files:
        by_name: dict[str, list[Requirement]] = {}
        for line in lines:
            by_name.setdefault(line.name or line.text, []).append(line)
        for name, group in by_name.items():
            if name not in chosen or _detail(group) > _detail(chosen[name]):
                chosen[name] = group
    return [line for group in chosen.values() for line in group]


def _detail(lines: Sequence[Requirement]) -> int:
    """Rank a place over a version, which an index could meet too, and that over a bare name."""
    if any(line.is_direct for line in lines):
        return 2
    return 1 if any(line.specifier for line in lines) else 0


def _tensorflow(lines: Iterable[Requirement]) -> tuple[Requirement, ...]:
    return tuple(line for line in lines if line.name in releases.DISTRIBUTIONS and line.specifier)


def _is_tensorflow(use: Use) -> bool:
    return use.name.partition(".")[0] in ("tensorflow", "tensorflow_core")


def _providers(use: Use) -> set[str]:
    names = (*import_names.providers(use.name), use.name.partition(".")[0])
    return set(map(project_name, names))


def _undeclared(
    imports: Iterable[Use],
    items: Sequence[Requirement],
    optional: Sequence[Requirement],
    withheld: set[str],
) -> dict[Requirement, Use]:
    """Return a line for each import that no item gives: an optional one, or else the table's."""
    named = withheld | {line.name or guessed_name(line.text) for line in items}
    added = {}
    for use in sorted(imports, key=lambda use: use.auxiliary):
        providers = _providers(use)
        if _is_tensorflow(use) or providers & named:
            continue
        offered = [x for x in optional if (x.name or guessed_name(x.text)) in providers]
        line = max(offered, key=lambda line: line.is_direct, default=None)
        if line is None and (name := import_names.distribution(use.name)):
            line = Requirement(project_name(name), name, use.origin)
        if line and not (use.auxiliary and line.name in _OTHER_FRAMEWORKS):
            added[line] = use
            named.add(line.name)
    return added

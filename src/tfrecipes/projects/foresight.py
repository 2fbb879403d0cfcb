"""What is sure to fail in a project, and can be told before anything is downloaded."""

from __future__ import annotations

from tfrecipes.model import BadInput, minor
from tfrecipes.projects.choice import Candidate, lacks
from tfrecipes.projects.facts import Project, Use
from tfrecipes.projects.needs import providers, unknown_imports, why_refused
from tfrecipes.projects.proof import Failure
from tfrecipes.projects.reasons import listed_uses
from tfrecipes.projects.verdict import Verdict
from tfrecipes.projects.versions import Versions
from tfrecipes.tables import import_names


def refuse_python2(project: Project) -> None:
    """Refuse a project whose main code Python 3 cannot even load."""
    problems = Verdict(project).problems()
    if problems:
        fix = f"{problems[0].fix} Or pass --force to make the environment first."
        raise BadInput(" ".join(problem.cause for problem in problems[:3]), fix)


def failures(project: Project, candidate: Candidate, versions: Versions) -> dict[str, Failure]:
    """Return the names that cannot resolve with these versions."""
    absent = set()
    if _knows_every_module(versions):
        for use in unknown_imports(project, candidate.needs):
            if not _may_come_with(use, versions):
                absent.add(use.top_level)
    left_out = {change.package for change in versions.changes if change.kind == "left-out"}
    for use in project.code.imports:
        givers = providers(use.name)
        has_no_source = bool(givers & left_out) or bool(why_refused(project, use.name))
        if (
            has_no_source
            and givers.isdisjoint(versions.by_name)
            and not _may_come_with(use, versions)
        ):
            absent.add(use.top_level)

    found = {}
    keras_2 = project.code.wants_keras_2
    for use in project.code.uses:
        for branch in (*use.alternatives, use):
            if branch.top_level in absent:
                found[branch.name] = Failure(branch.name, f"No module named '{branch.top_level}'")
            elif lacks(candidate.release, branch.name, keras_2=keras_2):
                error = f"TensorFlow {minor(candidate.release)} lacks it"
                found[branch.name] = Failure(branch.name, error)
    return found


def notes(project: Project, candidate: Candidate) -> list[str]:
    """Return what the choice leaves undone in the main code."""
    found = []
    if candidate.missing:
        missing = listed_uses(candidate.missing, 5)
        found.append(f"TensorFlow {minor(candidate.release)} lacks {missing}.")
    unknown = [use for use in unknown_imports(project, candidate.needs) if not use.side]
    if unknown:
        found.append(
            f"No package is known to give {listed_uses(unknown, 10)}, so none is added. "
            "If no other package brings it, name its package with --add."
        )
    return found


def _knows_every_module(versions: Versions) -> bool:
    """Return whether the table of import names has each package that the project asks for."""
    known = {name for names in import_names.table().values() for name in names}
    return all(line.name in known and not line.is_direct for line in versions.requirements.items)


def _may_come_with(use: Use, versions: Versions) -> bool:
    """A dependency of a dependency may give the module, and then mostly has a name like it."""
    module = use.top_level.lower().replace("_", "")
    for package in versions.by_name:
        name = package.replace("-", "")
        if module in name or name in module:
            return True
    return False

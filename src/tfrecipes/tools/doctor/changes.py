"""Works out the fewest packages that must change to meet the needs that the checks found."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from tfrecipes.envs import installer
from tfrecipes.envs.constraints import pinned_defects
from tfrecipes.envs.payload import scratch_folder
from tfrecipes.system.process import Completed
from tfrecipes.system.shells import shell
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tables import releases
from tfrecipes.tools.doctor.checks import Need
from tfrecipes.tools.doctor.inventory import Inventory

#: conda's name for a project, where it differs.
_CONDA_NAMES = {"ml-dtypes": "ml_dtypes", "flatbuffers": "python-flatbuffers"}


@dataclass(frozen=True)
class Move:
    """One project's change. An empty version means that it is not installed."""

    name: str
    before: str
    after: str

    def __str__(self) -> str:
        return f"{self.name} {self.before or '(none)'} -> {self.after or '(none)'}"


@dataclass(frozen=True)
class Change:
    moves: tuple[Move, ...]
    #: What the user can type to make the change.
    command: str
    #: Why `--fix` cannot make the change; empty if it can.
    obstacle: str = ""
    #: Variables to set for the whole environment.
    variables: Mapping[str, str] = field(default_factory=dict)
    #: Whether TensorFlow is then connected to the CUDA in its environment.
    connects_cuda: bool = False

    @property
    def parts(self) -> list[str]:
        """Describe each thing that changes, in a few words."""
        settings = (f"set {name}={value}" for name, value in self.variables.items())
        cuda = ["load the release's CUDA from the environment"] if self.connects_cuda else []
        return [*map(str, self.moves), *settings, *cuda]

    def as_json(self) -> dict[str, Any]:
        packages = [{"name": m.name, "from": m.before, "to": m.after} for m in self.moves]
        return {
            "packages": packages,
            "command": self.command,
            "obstacle": self.obstacle,
            "variables": dict(self.variables),
            "cuda": self.connects_cuda,
        }


def smallest_change(inventory: Inventory, needs: Sequence[Need], ctx: WorkContext) -> Change:
    variables = {need.name: need.specifier[1:] for need in needs if need.action == "set"}
    packages = [need for need in needs if need.action not in ("set", "connect")]
    connects = any(need.action == "connect" for need in needs)
    return replace(
        _of_packages(inventory, packages, ctx), variables=variables, connects_cuda=connects
    )


def _of_packages(inventory: Inventory, needs: Sequence[Need], ctx: WorkContext) -> Change:
    """Return the smallest change of packages that meets the needs.

    Only the needed projects change if that breaks no other. Otherwise uv changes as few others as
    it can.
    """
    packages = inventory.packages
    if any(n.name in packages and packages[n.name].origin == "conda" for n in needs):
        return _for_conda(inventory, needs)
    removed = [Move(n.name, packages[n.name].version, "") for n in needs if n.action == "remove"]
    moves: list[Move] = []
    if len(removed) < len(needs):
        done = _resolve(inventory, needs, ctx, pin_others=True)
        if not done.ok:
            done = _resolve(inventory, needs, ctx, pin_others=False)
        if not done.ok:
            if any(package.origin == "conda" for package in packages.values()):
                return _for_conda(inventory, needs)
            why = " ".join(done.tail.partition("error:")[2].split())[:800] or done.ending
            wanted = [str(need) for need in needs if need.action != "remove"]
            return Change((), _pip(inventory, "install", wanted), f"uv found no versions: {why}")
        for item in json.loads(done.stdout)["changes"]:
            if item["action"] != "uninstalled":
                name = canonicalize_name(item["name"])
                before = packages[name].version if name in packages else ""
                moves.append(Move(name, before, item["version"]))

    obstacle = ""
    for move in (*removed, *moves):
        old = packages.get(move.name)
        if old and old.origin == "outside" and not move.after:
            obstacle = f"{old.name} is in {old.info.parent}, outside this environment."
        elif old and old.origin != "outside" and not old.files:
            obstacle = f"{old.name} has no record of its files, so it could not be put back."
    return Change((*removed, *moves), _commands(inventory, removed, moves), obstacle)


def _resolve(
    inventory: Inventory, needs: Sequence[Need], ctx: WorkContext, *, pin_others: bool
) -> Completed:
    """Ask uv what it would do. uv keeps an installed version unless it must change."""
    packages, closure, tensorflow = inventory.packages, inventory.closure(), inventory.tensorflow
    needed = {need.name for need in needs}
    removed = {need.name for need in needs if need.action == "remove"}
    requirements = [str(need) for need in needs if need.name not in removed]
    constraints = [limit.text for limit in releases.bounds(tensorflow.version)]
    for defect in releases.defects(tensorflow.version):
        if defect not in pinned_defects(inventory.prefix):
            constraints.append(defect.exclusion.text)
    overrides, excludes = [], set(removed)

    for package in (packages[name] for name in packages.keys() - needed):
        unmet = inventory.unmet(package)
        wraps_tensorflow = package.name in releases.DISTRIBUTIONS and package is not tensorflow
        if package.origin in ("outside", "conda") or (unmet and package.name not in closure):
            # The package cannot be changed, or already conflicts. Those of its requirements that
            # are met must stay met.
            excludes.add(package.name)
            broken = [each.requirement for each in unmet if package is not tensorflow]
            still_met = (r for r in package.requires if r not in broken and not r.url)
            constraints += [f"{r.name}{r.specifier}" for r in still_met]
        else:
            fixed = package.origin == "local" or package is tensorflow or wraps_tensorflow
            pin = f"=={package.version}" if pin_others or fixed else ""
            requirements.append(package.name + pin)
        if package.name in closure:  # Leave alone the conflicts that are not being fixed now.
            for name in {each.name for each in unmet} - needed:
                if name in packages:
                    overrides.append(f"{name}=={packages[name].version}")
                else:
                    excludes.add(name)

    python = inventory.markers["python_version"]
    args: list[str | Path] = ["pip", "install", "--dry-run", "--output-format", "json"]
    args += ["--no-config", "--python", inventory.prefix.python, "--only-binary", ":all:"]
    for name in releases.from_source(tensorflow.version, python):
        if name in needed or name not in packages:
            args += ["--no-binary", name]
    for need in needs:
        if need.action == "reinstall":
            args += ["--reinstall-package", need.name]
    lists = {"-r": requirements, "-c": constraints, "--overrides": overrides}
    with scratch_folder() as scratch:
        for flag, lines in {**lists, "--excludes": list(excludes)}.items():
            if lines:
                file = scratch / f"{flag.strip('-')}.txt"
                ordered = sorted(set(lines), key=lambda line: (line not in map(str, needs), line))
                file.write_text("\n".join(ordered), "utf-8")
                args.append(f"{flag}={file.as_uri()}")  # uv splits a plain path at its spaces.
        return installer.uv(args, ctx=ctx, capture=True, check=False)


def _for_conda(inventory: Inventory, needs: Sequence[Need]) -> Change:
    specs = [
        _CONDA_NAMES.get(need.name, need.name) + need.specifier
        for need in needs
        if need.action != "remove"
    ]
    force = ["--force-reinstall"] if any(need.action == "reinstall" for need in needs) else []
    where = ["--prefix", str(inventory.prefix.path)]
    gone = [need.name for need in needs if need.action == "remove"]
    commands = [["conda", "remove", *where, *gone]] if gone else []
    if specs:
        commands.append(["conda", "install", *where, *force, *specs])
    obstacle = (
        "conda manages the packages that must change, and another installer would corrupt its "
        "records. `conda install --revision` undoes the command."
    )
    return Change((), shell.chain(map(shell.join, commands)), obstacle)


def _commands(inventory: Inventory, removed: Sequence[Move], moves: Sequence[Move]) -> str:
    again = ["--force-reinstall"] if any(move.before == move.after for move in moves) else []
    pins = [f"{move.name}=={move.after}" for move in moves]
    commands = [_pip(inventory, "uninstall", (move.name for move in removed))] if removed else []
    if moves:
        commands.append(_pip(inventory, "install", ["--no-deps", *again, *pins]))
    return shell.chain(commands)


def _pip(inventory: Inventory, verb: str, words: Iterable[str]) -> str:
    python = str(inventory.prefix.python)
    if "pip" in inventory.packages:
        return shell.join([python, "-m", "pip", verb, *words])
    return shell.join(["uv", "pip", verb, "--python", python, *words])

"""Running a plan that makes an environment: test the one in use, or build its replacement."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from tfrecipes.conda import locks as conda_locks
from tfrecipes.engine.actions import packages
from tfrecipes.engine.actions.carrying import CarryOver
from tfrecipes.engine.execution import Execution
from tfrecipes.engine.identity import Identity
from tfrecipes.envs import environments, in_use, project_link, staging
from tfrecipes.envs.prefixes import Distribution, Prefix, damaged_packages
from tfrecipes.envs.records import KEPT_LOCK, Record, kept_lock, read_entries
from tfrecipes.envs.user_changes import UserChanges, listed, user_changes
from tfrecipes.envs.variables import persisted
from tfrecipes.model import (
    ENV,
    BadInput,
    CondaEnvironment,
    Environment,
    Install,
    Plan,
    Problem,
    Smoke,
    Step,
    StepFailed,
)
from tfrecipes.resolve.requirements import unlocked
from tfrecipes.system import native
from tfrecipes.system.home import cache


@dataclass
class EnvironmentBuild:
    """One run of a plan that makes an environment, at one destination."""

    recipe: str
    plan: Plan
    place: staging.Destination
    #: The requested steps. The environment is published only if they are all of the plan's steps.
    steps: list[Step]
    run: Execution
    run_steps: Callable[[Sequence[Step]], None]

    def __post_init__(self) -> None:
        self.old = self.place.current
        self.changes = user_changes(self.old) if self.old else UserChanges()
        self.same_lock = bool(self.old and self.identity.matches(self.old))
        whole = self.steps == [step for step in self.plan.own_steps if step.actions]
        self.publishes = whole and self.plan.proves
        self.later = [step for step in self.steps if step.after_publishing and self.publishes]
        self.steps = [step for step in self.steps if step not in self.later]

    @cached_property
    def identity(self) -> Identity:
        found = Identity()
        for action in self.plan.actions():
            if isinstance(action, Environment) and action.at == ENV:
                found = replace(found, python=action.python)
            elif isinstance(action, Install) and action.into == ENV and action.lock is not None:
                entries = tuple(read_entries(self.run.lock_files[action]))
                found = replace(found, locks=(*found.locks, entries))
            elif isinstance(action, CondaEnvironment) and action.at == ENV:
                lock = conda_locks.find_lock(action.lock)
                found = replace(
                    found,
                    conda=conda_locks.read_lock(lock).packages if lock else (),
                    on_top=action.extra.items if action.extra else (),
                )
        return found

    def execute(self) -> None:
        if self.old and project_link.has_project(self.old.path):
            self._refuse_namesakes(self.old)
        path = self._prove_as_it_stands() or self._build()
        receipt = self.run.receipt
        receipt.published = self.publishes
        if not self.publishes:
            return
        # A run for a project has made its own link.
        if self.old and self.old.path != path and not receipt.project:
            project_link.carry(self.old, Prefix(path))
        staging.publish(self.place, path, self.recipe, receipt.tensorflow or "")
        if self.old and self.old.path != path:
            receipt.notes += self._what_became_of(self.old, Prefix(path))
            receipt.replaced = self.old.name
        self.run.point_at(native.reached_by(self.place.path), self.place.name)
        self.run_steps(self.later)

    def _refuse_namesakes(self, old: Prefix) -> None:
        """Refuse a lock in which a pin that was kept from `old` has turned into other files.

        Unless the lock names its index, a private package may be looked up on a public one.
        """
        before = {(entry.name, entry.version): entry for entry in kept_lock(old.path)}
        for action, lock in self.run.lock_files.items():
            lines = action.extra.items if action.extra else ()
            kept = {line.name for line in lines if line.origin == KEPT_LOCK}
            for entry in read_entries(lock):
                earlier = before.get((entry.name, entry.version))
                if entry.name not in kept or not earlier or not earlier.hashes:
                    continue
                if set(earlier.hashes).isdisjoint(entry.hashes):
                    raise BadInput(
                        f"The index has other files for {entry.name}=={entry.version} than those "
                        f"that {self.place.name} was made from.",
                        "Put the index that the project uses in pip's settings.",
                    )

    def _prove_as_it_stands(self) -> Path | None:
        """Return the path of the environment in use, if it matches the plan and passes its test."""
        old, run, changes = self.old, self.run, self.changes
        usable = old and old.exists and not environments.was_moved(self.place.path)
        if not (old and usable and self.same_lock) or run.settings.fresh:
            return None
        if self._reinstalls_folders() and in_use.is_running(old.path):
            return None
        run.point_at(old.path, self.place.name)
        run.as_it_stands = True
        try:
            self.run_steps(self.steps)
        except packages.OtherWheels:
            self.same_lock = False
            return None
        except StepFailed as error:
            if not self._is_smoke_failure(error):
                raise
            theirs = changes.packages or changes.removed or changes.settings
            if not self._forget_damaged(old) and theirs:
                fix = "Add --fresh to build it anew, or repair it with `doctor --env` and --fix."
                problem = Problem(f"It differs from its lock: {changes.describe()}.", fix)
                error.problems = (*error.problems, problem)
                raise
            run.ctx.reporter.note(
                "The environment no longer passes its smoke test: making a new one."
            )
            return None
        finally:
            run.as_it_stands = False
        run.receipt.differences = changes
        if differences := changes.describe():
            run.receipt.notes.append(
                f"It is as you left it, and differs from its lock: {differences}. "
                "--fresh builds it anew."
            )
        return old.path

    def _reinstalls_folders(self) -> bool:
        """Return whether the plan installs code that no lock pins, which every run does again."""
        for action in self.plan.actions():
            if isinstance(action, Install) and action.extra and unlocked(action.extra):
                return True
        return False

    def _build(self) -> Path:
        if not self.place.in_place:
            return self._build_with_changes()
        prefix = Prefix(self.place.path)
        with in_use.changing(prefix):
            staging.require_untouched(prefix)
            if self.old or Record.read(prefix.path).identity != self.identity.key:
                packages.uninstall_ours(prefix, self.run)
                Record(self.recipe, identity=self.identity.key).write(prefix.path)
            return self._build_with_changes()

    def _build_with_changes(self) -> Path:
        """Build the environment with all the user's changes, then with fewer, until it passes."""
        for carry in self._ways_to_carry():
            try:
                return self._attempt(_before_smoke(self.steps, carry))
            except StepFailed as error:
                if not self._is_smoke_failure(error):
                    raise
                self.run.ctx.reporter.note("It fails with what was carried over: trying with less.")
        return self._attempt(self.steps)

    def _ways_to_carry(self) -> Iterator[CarryOver]:
        if self.old and self.publishes and not (self.place.in_place or self.run.settings.fresh):
            theirs, settings = tuple(self._their_packages(self.old)), bool(self.changes.settings)
            for way in dict.fromkeys([(theirs, settings), (theirs, False), ((), settings)]):
                if any(way):
                    yield CarryOver(self.old, *way, self.same_lock)

    def _their_packages(self, old: Prefix) -> list[Distribution]:
        """Return the packages that the user added, changed, or requested by folder or URL."""
        built = Record.read(old.path).wheels
        return [
            package
            for package in old.distributions().values()
            if package.name in self.changes.packages
            or (package.is_local and package.name not in built and not old.is_conda)
        ]

    def _attempt(self, steps: Sequence[Step], *, again: bool = True) -> Path:
        """Run the steps in a staged environment, and once more if its files prove damaged."""
        path = staging.stage(self.place, self.recipe, self.identity.key)
        self.run.point_at(path, self.place.name)
        try:
            self.run_steps(steps)
            # A damaged cache can spoil a file that the smoke test never loads.
            if not (again and self.publishes and self._prepare_reinstall(path)):
                return path
        except StepFailed as error:
            if not (again and self._is_smoke_failure(error) and self._prepare_reinstall(path)):
                raise
        return self._attempt(steps, again=False)

    def _is_smoke_failure(self, error: StepFailed) -> bool:
        return any(step.name == error.step and Plan((step,)).proves for step in self.steps)

    def _forget_damaged(self, prefix: Prefix) -> list[str]:
        """Return the damaged packages, and drop them from the caches that share their files."""
        damaged = damaged_packages(prefix) if prefix.exists and not prefix.is_conda else []
        if damaged:
            self.run.ctx.reporter.note(
                f"Files of {', '.join(damaged)} are damaged: installing afresh."
            )
            packages.forget_cached(damaged, self.run)
        if "pip" in damaged:  # pip comes from virtualenv's cache, not uv's.
            shutil.rmtree(cache("virtualenv"), ignore_errors=True)
        return damaged

    def _prepare_reinstall(self, path: Path) -> bool:
        damaged = self._forget_damaged(Prefix(path))
        if damaged:
            record = Record.read(path)
            record.installing = True
            if "pip" in damaged:
                record.identity = ""  # Only a new virtualenv gets a new pip.
            record.write(path)
        return bool(damaged)

    def _what_became_of(self, old: Prefix, new: Prefix) -> list[str]:
        """Return notes on which of the user's changes were carried over, and which were not."""
        have, carried, left = new.packages(), [], []
        for package in self._their_packages(old):
            now = have.get(package.name)
            if now != package.version:
                left.append(f"{package.pin} (it has {now} now)" if now else package.pin)
            elif package.name in self.changes.packages:
                carried.append(package.pin)
        arrived = persisted(new) == self.changes.settings
        (carried if arrived else left).extend(self.changes.assignments)
        if self.changes.files:
            left.append(f"the files {listed(self.changes.files)}")
        notes = [f"Carried over: {', '.join(carried)}."] if carried else []
        notes += [f"Not carried over: {', '.join(left)}."] if left else []
        kept = f"The environment that this one replaces is kept at {old.path}"
        if in_use.is_running(old.path):
            return [*notes, f"{kept}. It is in use and was left alone: {in_use.RUNNING}."]
        return [*notes, f"{kept}. To remove it: tfrecipes clean --env {old.name}"]


def _before_smoke(steps: Sequence[Step], carry: CarryOver) -> list[Step]:
    """Return the steps with `carry` inserted before the last smoke test that must pass."""
    at, place = [
        (at, place)
        for at, step in enumerate(steps)
        for place, action in enumerate(step.actions)
        if isinstance(action, Smoke) and not action.optional
    ][-1]
    actions = steps[at].actions
    step = replace(steps[at], actions=(*actions[:place], carry, *actions[place:]))
    return [*steps[:at], step, *steps[at + 1 :]]

"""Steps and plans."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from tfrecipes.model.actions import Action, CondaEnvironment, Environment, Require, Smoke
from tfrecipes.model.problems import BadInput, Problem
from tfrecipes.model.refs import ENV


@dataclass(frozen=True)
class Step:
    """A named piece of a recipe, and the task `<recipe>.<name>`.

    A step that the options turn off keeps its place and has no actions.
    """

    name: str
    summary: str
    actions: tuple[Action, ...] = ()
    #: The steps that must come first when this one is asked for alone. None means all before it.
    needs: tuple[str, ...] | None = None
    #: True if the step announces the environment, and so must wait until it is published.
    #: `ENV` is then the environment's permanent link.
    after_publishing: bool = False


@dataclass(frozen=True)
class Use:
    """A placeholder that the loader replaces with another recipe's steps for the same machine."""

    recipe: str
    #: The names of the steps to use. Empty means all of them.
    steps: tuple[str, ...] = ()
    #: Values for that recipe's options.
    options: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    """What a recipe will do on one machine."""

    steps: tuple[Step | Use, ...]
    #: The environment's name when the user gives none.
    env: str = ""
    #: Names the `WORK` folder. Plans that may share their files give the same name.
    work: str = ""
    #: Things that the user should know, printed with the result.
    notes: tuple[str, ...] = ()

    @property
    def own_steps(self) -> tuple[Step, ...]:
        """The steps without any `Use`: all of them, once the loader has resolved the plan."""
        return tuple(step for step in self.steps if isinstance(step, Step))

    def actions(self) -> Iterator[Action]:
        return (action for step in self.own_steps for action in step.actions)

    @property
    def makes_environment(self) -> bool:
        """Whether the plan builds its own environment, rather than working on an existing one."""
        kinds = (Environment, CondaEnvironment)
        return any(isinstance(action, kinds) and action.at == ENV for action in self.actions())

    @property
    def proves(self) -> bool:
        """Whether the plan contains a smoke test that must pass."""
        return any(isinstance(action, Smoke) and not action.optional for action in self.actions())

    def refusals(self) -> list[Problem]:
        """Return a problem for each requirement that the machine does not meet."""
        unmet = (a for a in self.actions() if isinstance(a, Require) and not a.holds)
        return list(dict.fromkeys(Problem(action.cause, action.fix) for action in unmet))

    def up_to(self, name: str) -> Plan:
        """Return a plan of only the named step and the steps that it needs."""
        names = [step.name for step in self.own_steps]
        if name not in names:
            raise BadInput(f"This plan has no step {name!r}.", f"Choose from: {', '.join(names)}.")
        wanted = {name}
        for index, step in reversed(list(enumerate(self.own_steps))):
            if step.name in wanted:
                wanted.update(names[:index] if step.needs is None else step.needs)
        return replace(self, steps=tuple(step for step in self.own_steps if step.name in wanted))

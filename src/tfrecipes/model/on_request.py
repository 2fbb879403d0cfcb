"""Plans with steps that run only when they are asked for by name."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tfrecipes.model.actions import Notice
from tfrecipes.model.plan import Plan, Step


@dataclass(frozen=True)
class OnRequest(Plan):
    """A plan that skips some steps, and their checks, unless they are run as `<recipe>.<step>`."""

    #: For each such step, why the whole plan can do without it.
    reasons: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, plan: Plan, reasons: Mapping[str, str]) -> OnRequest:
        return cls(plan.steps, plan.env, plan.work, plan.notes, reasons)

    @property
    def own_steps(self) -> tuple[Step, ...]:
        return tuple(map(self._passed_over, super().own_steps))

    def up_to(self, name: str) -> Plan:
        if name in self.reasons:
            return Plan(self.steps, self.env, self.work, self.notes).up_to(name)
        return Plan(self.own_steps, self.env, self.work, self.notes).up_to(name)

    def _passed_over(self, step: Step) -> Step:
        if step.name not in self.reasons:
            return step
        summary = f"Only as a task of its own: {step.summary[0].lower()}{step.summary[1:]}"
        return replace(step, summary=summary, actions=(Notice(self.reasons[step.name]),))

"""Everything that `doctor --env` looks at, in order, and what it makes of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfrecipes.doctor import checks
from tfrecipes.doctor.checks import Flaw, Need
from tfrecipes.doctor.inventory import Inventory, take_inventory
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.knowledge import releases
from tfrecipes.model import Machine, Smoke, StepFailed
from tfrecipes.model.findings import Finding
from tfrecipes.smoke import proof
from tfrecipes.smoke.plugins import stray_plugin
from tfrecipes.system.text import log_tail
from tfrecipes.system.work_context import WorkContext

#: An audit's problems, as kind and cause; None if it cannot read these binaries.
Audit = Callable[[Prefix], "Sequence[tuple[str, str]] | None"]


@dataclass(frozen=True)
class Clinic:
    """What an examination works with. The command line supplies the other jobs' functions."""

    machine: Machine
    ctx: WorkContext
    audit_cpu: Audit
    audit_metal: Audit
    diagnose: Callable[[str], Sequence[Finding]]
    #: False when `machine` is another one, about which a smoke test here says nothing.
    is_here: bool = True


@dataclass(frozen=True)
class Examination:
    #: None if the interpreter does not run.
    inventory: Inventory | None
    flaws: tuple[Flaw, ...]
    #: The smoke test's result, if it ran to its end.
    smoke: dict[str, Any] | None = None

    @property
    def findings(self) -> list[Finding]:
        return sorted((flaw.finding for flaw in self.flaws), key=lambda f: f.severity != "error")

    @property
    def ok(self) -> bool:
        return not any(finding.severity == "error" for finding in self.findings)

    def remedies(self) -> list[tuple[Need, ...]]:
        """Sets of needs to try in turn, the smallest first."""
        if self.ok:
            return []
        errors = [flaw for flaw in self.flaws if flaw.finding.severity == "error"]
        stages = (
            tuple(dict.fromkeys(need for flaw in flaws for need in flaw.needs))
            for flaws in (errors, [*errors, *self.flaws])
        )
        return [stage for stage in dict.fromkeys(stages) if stage]


def examine(prefix: Prefix, clinic: Clinic) -> Examination:
    with clinic.ctx.reporter.step("packages", "Check versions, the plugin and the architecture"):
        try:
            inventory = take_inventory(prefix, clinic.ctx)
        except (StepFailed, OSError) as error:
            cause = f"This environment's Python does not start. {error}"
            fix = "Make it again; `tfrecipes setup --requirements FILE` keeps your packages."
            return Examination(None, (checks.flaw("python-broken", cause, fix),))
        if not inventory.tensorflows:
            cause = "TensorFlow is not installed in this environment."
            fix = "`tfrecipes setup` makes an environment that has it."
            return Examination(inventory, (checks.flaw("tensorflow-missing", cause, fix),))
        flaws = [
            *checks.architecture(inventory, clinic.machine),
            *checks.bounds(inventory),
            *_plugin(inventory, clinic),
            *checks.plugin_fusion(inventory),
            *checks.one_tensorflow(inventory),
            *checks.requirements(inventory),
            *checks.companions(inventory),
        ]
        if clinic.is_here and (stray := stray_plugin(prefix.python)):
            flaws.append(Flaw(stray))

    result, symptoms = _smoke(prefix, clinic) if clinic.is_here else (None, [])
    crashed = any(finding.kind == "cpu-lacks-instructions" for finding in symptoms)
    passed = clinic.is_here and not symptoms
    if crashed or not (passed or "avx2" in clinic.machine.cpu_features):
        flaws[:0] = _cpu(inventory, clinic)
    if symptoms:
        flaws += checks.intact_files(inventory)
        blamed = checks.likeliest(flaws, inventory)
        flaws = [_as_error(flaw) if flaw in blamed else flaw for flaw in flaws]
        kinds = {flaw.finding.kind for flaw in flaws}
        settled = {finding.evidence for finding in symptoms if finding.kind in kinds}
        fresh = (f for f in symptoms if not f.evidence or f.evidence not in settled)
        flaws += map(Flaw, fresh)
    return Examination(inventory, tuple(flaws), result)


def _as_error(flaw: Flaw) -> Flaw:
    return replace(flaw, finding=replace(flaw.finding, severity="error"))


def _smoke(prefix: Prefix, clinic: Clinic) -> tuple[dict[str, Any] | None, list[Finding]]:
    """The result; and, if it failed, the known faults in its output and then the failure itself."""
    start = clinic.ctx.log.stat().st_size
    result = None
    try:
        with clinic.ctx.reporter.step("smoke", "Train, save, reload and run an LSTM"):
            result = proof.examine(prefix.python, Smoke(), ctx=clinic.ctx)
            if not result["ok"]:
                raise StepFailed.of(proof.problems(result))
    except StepFailed as error:
        output = log_tail(clinic.ctx.log, start)
        known = [f for f in clinic.diagnose(f"{output}\n{error}") if f.severity == "error"]
        cause = " ".join(problem.cause.splitlines()[0][:300] for problem in error.problems)
        fix = f"The whole output is in {clinic.ctx.log}"
        return result, [*known, Finding("smoke-failed", "error", cause, fix)]
    return result, []


def _plugin(inventory: Inventory, clinic: Clinic) -> Iterator[Flaw]:
    if releases.METAL not in inventory.packages:
        return
    by_table = checks.plugin_pair(inventory, clinic.machine)
    problems = clinic.audit_metal(inventory.prefix)
    if problems is None and by_table:
        yield by_table
    too_old = next((cause for kind, cause in problems or () if kind == "macos"), "")
    unloadable = next((cause for kind, cause in problems or () if kind != "macos"), "")
    if unloadable:
        remove = Need(releases.METAL, action="remove")
        fix = f"Uninstall {remove} and train on the CPU, or run `tfrecipes install-metal`."
        found = by_table or checks.flaw("metal-plugin-mismatch", "", fix, remove)
        cause = f"{found.finding.cause} {unloadable}".strip()
        yield replace(found, finding=replace(found.finding, cause=cause))
    elif too_old:
        fix = "Update macOS, or run `tfrecipes doctor` for a recipe that suits this one."
        yield checks.flaw("metal-macos-too-old", too_old, fix)


def _cpu(inventory: Inventory, clinic: Clinic) -> list[Flaw]:
    """Read the binaries for what they need of the CPU; failing that, ask the release table."""
    machine, tensorflow = clinic.machine, inventory.tensorflow
    if machine.arch != "x86_64":
        return []
    with clinic.ctx.reporter.step("cpu", "Read what the binaries need of the CPU"):
        problems = clinic.audit_cpu(inventory.prefix)
    causes = [cause for _, cause in problems or ()]
    lacking = releases.cpu_features(tensorflow.version) - machine.cpu_features
    if problems is None and lacking and tensorflow.origin == "index":
        names = " and ".join(sorted(lacking))
        causes = [f"The official TensorFlow {tensorflow.version} needs {names}; this CPU lacks it."]
    return [checks.cpu_remedy(inventory, machine, " ".join(causes))] if causes else []

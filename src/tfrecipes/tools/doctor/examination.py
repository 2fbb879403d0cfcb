"""Runs the checks of `doctor --env` in order, and draws conclusions from them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from tfrecipes.envs.prefixes import Prefix
from tfrecipes.model import BadInput, Machine, Problem, Smoke, StepFailed, Unsupported
from tfrecipes.smoke import proof
from tfrecipes.smoke.proof import stray_plugin
from tfrecipes.system.text import log_tail
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tables import releases
from tfrecipes.tools.audit import cpu as cpu_audit
from tfrecipes.tools.audit import metal as metal_audit
from tfrecipes.tools.diagnose import diagnose_text
from tfrecipes.tools.doctor import checks, cuda, shadows, windows
from tfrecipes.tools.doctor.checks import CheckResult, Need
from tfrecipes.tools.doctor.inventory import Inventory, take_inventory

#: Errors whose cause lies outside the environment, so that a new one would have them too.
_EXTERNAL = frozenset({"memory-limit", "stray-plugin", "build-disk-full", "tensorflow-shadowed"})


@dataclass(frozen=True)
class Examination:
    #: None if the interpreter does not run.
    inventory: Inventory | None
    checked: tuple[CheckResult, ...]
    #: The smoke test's result, if it ran to its end.
    smoke: dict[str, Any] | None = None
    #: What a failed smoke test showed beyond the checks. Fixing what the checks found may clear
    #: these symptoms too.
    symptoms: tuple[Problem, ...] = ()

    @property
    def findings(self) -> list[Problem]:
        found = [*(each.finding for each in self.checked), *self.symptoms]
        return sorted(found, key=lambda finding: finding.severity != "error")

    @property
    def unfixable(self) -> list[str]:
        """Return the kinds of error that remain whatever packages are changed."""
        findings = (each.finding for each in self.checked if not each.needs)
        return list(dict.fromkeys(f.kind for f in findings if f.severity == "error"))

    @property
    def has_external_cause(self) -> bool:
        """Return whether a new environment would fail in the same way."""
        return any(f.severity == "error" and f.kind in _EXTERNAL for f in self.findings)

    @property
    def ok(self) -> bool:
        return not any(finding.severity == "error" for finding in self.findings)

    def remedies(self) -> list[tuple[Need, ...]]:
        """Return the sets of needs to try in turn, the smallest first."""
        if self.ok:
            return []
        errors = [each for each in self.checked if each.finding.severity == "error"]
        # Fixing the warnings is worth trying only if the environment could then pass.
        attempts = [errors] if self.unfixable else [errors, [*errors, *self.checked]]
        stages = (
            tuple(dict.fromkeys(need for each in checked for need in each.needs))
            for checked in attempts
        )
        return [stage for stage in dict.fromkeys(stages) if stage]


def examine(prefix: Prefix, machine: Machine, ctx: WorkContext, *, is_here: bool) -> Examination:
    """Run the checks, and the smoke test too if `machine` is the one that we are on."""
    with ctx.reporter.step("packages", "Check versions, the plugin and the architecture"):
        try:
            inventory = take_inventory(prefix, ctx)
        except (StepFailed, OSError) as error:
            cause = f"This environment's Python does not start. {error}"
            fix = "Make it again; `tfrecipes setup --requirements FILE` keeps your packages."
            return Examination(None, (checks.error("python-broken", cause, fix),))
        if inventory.is_32_bit:
            cause = "This environment's Python is 32-bit, and TensorFlow is built for 64 bits."
            fix = "`tfrecipes setup` makes an environment with a 64-bit one."
            return Examination(inventory, (checks.error("python-32-bit", cause, fix),))
        if not inventory.tensorflows:
            cause = "TensorFlow is not installed in this environment."
            fix = "`tfrecipes setup` makes an environment that has it."
            return Examination(inventory, (checks.error("tensorflow-missing", cause, fix),))
        checked = [
            *checks.architecture(inventory, machine),
            *checks.bounds(inventory),
            *checks.defects(inventory),
            *_plugin(inventory, machine),
            *checks.plugin_fusion(inventory),
            *checks.one_tensorflow(inventory),
            *shadows.double_installs(inventory),
            *checks.requirements(inventory),
            *checks.companions(inventory),
            *windows.companions(inventory),
            *cuda.libraries(inventory, machine, ctx),
        ]
        if is_here:
            checked += shadows.shadows(inventory)
        if is_here and (stray := stray_plugin(prefix.python)):
            checked.append(CheckResult(stray))

    result, symptoms = _smoke(prefix, machine, ctx) if is_here else (None, [])
    crashed = any(finding.kind == "cpu-lacks-instructions" for finding in symptoms)
    passed = is_here and not symptoms
    if crashed or not (passed or "avx2" in machine.cpu_features):
        checked[:0] = _cpu(inventory, machine, ctx)
    if symptoms and (limit := checks.memory_limit(symptoms[:-1])):
        # The failure says nothing about the packages, so no suspect is blamed.
        return Examination(inventory, (limit, *checked), result, (symptoms[-1],))
    if symptoms:
        checked += checks.intact_files(inventory)
        blamed = checks.likeliest(checked, inventory)
        checked = [_as_error(each) if each in blamed else each for each in checked]
        kinds = {each.finding.kind for each in checked}
        settled = {finding.evidence for finding in symptoms if finding.kind in kinds}
        symptoms = [f for f in symptoms if not f.evidence or f.evidence not in settled]
    return Examination(inventory, tuple(checked), result, tuple(symptoms))


def known_errors(output: str, machine: Machine) -> list[Problem]:
    return [finding for finding in diagnose_text(output, machine) if finding.severity == "error"]


def _as_error(each: CheckResult) -> CheckResult:
    return replace(each, finding=replace(each.finding, severity="error"))


def _smoke(
    prefix: Prefix, machine: Machine, ctx: WorkContext
) -> tuple[dict[str, Any] | None, list[Problem]]:
    """Run the smoke test, and return its result and findings.

    After a failure, the findings are the known faults in the output and then the failure itself.
    """
    start = ctx.log.stat().st_size
    result = None
    try:
        with ctx.reporter.step("smoke", "Train, save, reload and run an LSTM"):
            result = proof.examine(prefix.python, Smoke(), ctx=ctx)
            if not result["ok"]:
                raise StepFailed.of(proof.problems(result))
    except StepFailed as error:
        output = log_tail(ctx.log, start)
        known = known_errors(f"{output}\n{error}", machine)
        cause = " ".join(problem.cause.splitlines()[0][:300] for problem in error.problems)
        fix = f"The whole output is in {ctx.log}"
        return result, [*known, Problem(cause, fix, kind="smoke-failed")]
    return result, []


def _plugin(inventory: Inventory, machine: Machine) -> Iterator[CheckResult]:
    if releases.METAL not in inventory.packages:
        return
    by_table = checks.plugin_pair(inventory, machine)
    macos = machine.os_version if machine.os == "macos" else ""
    try:
        problems = metal_audit.audit_environment(inventory.prefix, macos).problems
    except (BadInput, Unsupported):  # The binaries cannot be read, so the table decides.
        if by_table:
            yield by_table
        return
    too_old = next((problem.cause for problem in problems if problem.kind == "macos"), "")
    unloadable = next((problem.cause for problem in problems if problem.kind != "macos"), "")
    if unloadable:
        remove = Need(releases.METAL, action="remove")
        fix = f"Uninstall {remove} and train on the CPU, or run `tfrecipes install-metal`."
        found = by_table or checks.error("metal-plugin-mismatch", "", fix, remove)
        cause = f"{found.finding.cause} {unloadable}".strip()
        yield replace(found, finding=replace(found.finding, cause=cause))
    elif too_old:
        fix = "Update macOS, or run `tfrecipes doctor` for a recipe that suits this one."
        yield checks.error("metal-macos-too-old", too_old, fix)


def _cpu(inventory: Inventory, machine: Machine, ctx: WorkContext) -> list[CheckResult]:
    """Read the binaries for what they need of the CPU, or else consult the release table."""
    tensorflow = inventory.tensorflow
    if machine.arch != "x86_64":
        return []
    report = None
    if tensorflow.origin != "index" or any(name.endswith(".so") for name in tensorflow.files):
        step = ctx.reporter.step("cpu", "Read what the binaries need of the CPU")
        with step, suppress(BadInput, Unsupported):
            report = cpu_audit.audit_environment(
                inventory.prefix, machine.cpu, machine.cpu_features, ctx=ctx
            )
    causes = [problem.cause for problem in report.problems] if report else []
    lacking = releases.cpu_features(tensorflow.version) - machine.cpu_features
    if report is None and lacking and tensorflow.origin == "index":
        names = " and ".join(sorted(lacking))
        causes = [f"The official TensorFlow {tensorflow.version} needs {names}; this CPU lacks it."]
    return [checks.cpu_remedy(inventory, machine, " ".join(causes))] if causes else []

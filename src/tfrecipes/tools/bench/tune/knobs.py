"""The settings worth trying for one release on one machine."""

from __future__ import annotations

from dataclasses import dataclass, field

from tfrecipes.envs.variables import XLA_FLAGS
from tfrecipes.model import Machine, version_tuple
from tfrecipes.tools.bench.runner import Survey
from tfrecipes.tools.bench.settings import AUTO_JIT, INTER_OP, INTRA_OP, ONEDNN, POOL, Settings
from tfrecipes.tools.bench.workloads import Workload

_BFLOAT16 = frozenset({"avx512_bf16", "amx_bf16", "bf16"})
#: With this many steps in a lap, a step is short enough for Python's share of it to matter.
_SHORT_STEPS = 32
#: A step with this little arithmetic is short too, however slow a busy machine made it look.
_SHORT_FLOPS = 5e8
#: The `steps_per_execution` to try. More is never slower, so a smaller one would waste runs.
_FUSED_STEPS = 128


@dataclass
class Knobs:
    #: Each knob's alternatives to the default, the likeliest gains first.
    values: dict[str, list[Settings]] = field(default_factory=dict)
    #: A combination to try before any knob alone.
    opening: dict[str, Settings] = field(default_factory=dict)
    #: Why something that was asked for is left out.
    notes: list[str] = field(default_factory=list)


def has_bfloat16(machine: Machine) -> bool:
    return bool(_BFLOAT16 & machine.cpu_features)


def knobs_for(
    survey: Survey, machine: Machine, workload: Workload, *, mixed_precision: bool
) -> Knobs:
    """Return the settings to try."""
    keras = workload.model != "matmul"
    knobs = Knobs()
    light = survey.flops is not None and survey.flops < _SHORT_FLOPS
    short = light or survey.steps >= _SHORT_STEPS
    size = min(_FUSED_STEPS, survey.steps)
    names = {"steps_per_execution", "experimental_steps_per_execution"}
    fusing = names.intersection(survey.compile_parameters if keras and size > 2 else ())
    values = {
        "steps": [Settings(compile=((name, size),)) for name in fusing],
        "device": [Settings(device=device) for device in survey.devices[1:]],
        "onednn": _onednn(survey, machine),
        "precision": _precision(survey, machine, keras, knobs.notes) if mixed_precision else [],
        "memory": [_variables(**{POOL: 1})] if survey.device == "cpu" else [],
        "threads": _threads(machine.cores, short),
        "xla": _xla(survey) if keras else [],
    }
    order = list(values) if short else [*list(values)[1:], "steps"]
    knobs.values = {name: values[name] for name in order if values[name]}
    if short:
        # Short steps lose time both to Python and to waking threads. Removing only one of these
        # costs shows little gain, so both settings are tried together.
        knobs.opening = {name: values[name][0] for name in ("steps", "threads") if values[name]}
    return knobs


def _variables(**variables: object) -> Settings:
    return Settings(env=tuple((name, str(value)) for name, value in variables.items()))


def _onednn(survey: Survey, machine: Machine) -> list[Settings]:
    if machine.os != "linux" or version_tuple(survey.tensorflow) < (2, 5):
        return []
    return [_variables(**{ONEDNN: int(on)}) for on in (True, False) if on != survey.onednn]


def _threads(cores: int, short: bool) -> list[Settings]:
    if cores == 1:
        return []
    # Half the logical cores is usually the number of physical ones.
    within = sorted({n for n in (1 if short else 0, 4, cores // 2) if (not short) < n < cores})
    options = [{INTRA_OP: count} for count in within]
    if short:
        options.append({INTRA_OP: 1, INTER_OP: 1})
    options.append({INTER_OP: 1})
    return [_variables(**option) for option in options]


def _xla(survey: Survey) -> list[Settings]:
    if survey.apple:
        return []
    options = [_variables(**{XLA_FLAGS: AUTO_JIT})]
    if "jit_compile" in survey.compile_parameters:
        is_default = survey.device == "gpu" and version_tuple(survey.keras) >= (3,)
        options.insert(0, Settings(compile=(("jit_compile", not is_default),)))
    return options


def _precision(survey: Survey, machine: Machine, keras: bool, notes: list[str]) -> list[Settings]:
    if not keras:
        reason = "the workload compiles no Keras model"
    elif version_tuple(survey.tensorflow) < (2, 4):
        reason = "it needs TensorFlow 2.4 or later"
    elif survey.device == "gpu":
        return [Settings(precision="mixed_float16"), Settings(precision="mixed_bfloat16")]
    elif has_bfloat16(machine):
        return [Settings(precision="mixed_bfloat16")]
    else:
        reason = "this CPU has no bfloat16 instructions"
    notes.append(f"Mixed precision was not tried: {reason}.")
    return []

"""The settings worth trying for one release on one machine."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tfrecipes.envs.variables import XLA_FLAGS
from tfrecipes.model import Machine, version_tuple
from tfrecipes.tools.bench.runner import Survey
from tfrecipes.tools.bench.settings import AUTO_JIT, INTER_OP, INTRA_OP, ONEDNN, POOL, Settings
from tfrecipes.tools.bench.workloads import Workload

_BFLOAT16 = frozenset({"avx512_bf16", "amx_bf16", "bf16"})
#: With this many steps in a timed epoch, a step is short enough for Python's share of it to matter.
_SHORT_STEPS = 32
#: A step with this little arithmetic is short too, however slow a busy machine made it look.
_SHORT_FLOPS = 5e8
#: The `steps_per_execution` to try. More is never slower, so a smaller one would waste runs.
_FUSED_STEPS = 128


@dataclass
class SearchSpace:
    """The parameters that the search may change."""

    #: Each parameter's alternatives to its default, the likeliest gains first.
    values: dict[str, list[Settings]] = field(default_factory=dict)
    #: A combination to try before any parameter alone.
    first_guess: dict[str, Settings] = field(default_factory=dict)
    #: Why something that was asked for is left out.
    notes: list[str] = field(default_factory=list)


def has_bfloat16(machine: Machine) -> bool:
    return bool(_BFLOAT16 & machine.cpu_features)


def search_space(
    survey: Survey, machine: Machine, workload: Workload, *, mixed_precision: bool
) -> SearchSpace:
    """Return the settings to try."""
    is_keras = workload.model != "matmul"
    has_few_flops = survey.flops is not None and survey.flops < _SHORT_FLOPS
    short_steps = has_few_flops or survey.steps >= _SHORT_STEPS

    space = SearchSpace()
    values = {
        "steps": _steps_per_execution(survey) if is_keras else [],
        "device": [Settings(device=device) for device in survey.devices[1:]],
        "onednn": _onednn(survey, machine),
        "precision": _precision(survey, machine, is_keras, space.notes) if mixed_precision else [],
        "memory": [_variables({POOL: 1})] if survey.device == "cpu" else [],
        "threads": _threads(machine.cores, short_steps),
        "xla": _xla(survey) if is_keras else [],
    }
    if short_steps:
        # Short steps lose time both to Python and to waking threads. Removing only one of these
        # costs shows little gain, so both settings are tried together.
        for name in ("steps", "threads"):
            if values[name]:
                space.first_guess[name] = values[name][0]
    else:
        # Python's share of a long step is small, so fusing steps is tried last.
        values["steps"] = values.pop("steps")
    space.values = {name: options for name, options in values.items() if options}
    return space


def _variables(variables: Mapping[str, object]) -> Settings:
    return Settings(env=tuple((name, str(value)) for name, value in variables.items()))


def _steps_per_execution(survey: Survey) -> list[Settings]:
    steps = min(_FUSED_STEPS, survey.steps)
    if steps <= 2:
        return []
    options = []
    for name in ("steps_per_execution", "experimental_steps_per_execution"):
        if name in survey.compile_parameters:
            options.append(Settings(compile=((name, steps),)))
    return options


def _onednn(survey: Survey, machine: Machine) -> list[Settings]:
    if machine.os != "linux" or version_tuple(survey.tensorflow) < (2, 5):
        return []
    return [_variables({ONEDNN: int(on)}) for on in (True, False) if on != survey.onednn]


def _threads(cores: int, short: bool) -> list[Settings]:
    if cores == 1:
        return []
    fewest = 1 if short else 2
    # Half the logical cores is usually the number of physical ones.
    options = []
    for count in sorted({1, 4, cores // 2}):
        if fewest <= count < cores:
            options.append({INTRA_OP: count})
    if short:
        options.append({INTRA_OP: 1, INTER_OP: 1})
    options.append({INTER_OP: 1})
    return [_variables(option) for option in options]


def _xla(survey: Survey) -> list[Settings]:
    if survey.apple:
        return []
    options = [_variables({XLA_FLAGS: AUTO_JIT})]
    if "jit_compile" in survey.compile_parameters:
        # Keras 3 turns XLA on when it sees a GPU, so there the alternative is off.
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

"""Build TensorFlow from source on Linux x86_64. `pins.toml` names the release."""

from tfrecipes.knowledge import bazel
from tfrecipes.model import Evidence, Machine, Plan, Recipe, Require, Smoke

RELEASE = bazel.Release.from_pins("build-mine", bazel.load_pins(__file__))


def plan(machine: Machine, options: bazel.GccOptions) -> Plan:
    python = bazel.python_for(RELEASE, options, machine)
    cpu = bazel.target(options, machine, "x86_64")
    linux = Require(
        (machine.os, machine.process_arch) == ("linux", "x86_64") and bool(machine.glibc),
        what="Linux on x86_64, with glibc",
        cause="This recipe builds only on Linux x86_64 with glibc.",
        fix=bazel.other_build(machine, RELEASE),
    )
    build = bazel.Build(
        release=RELEASE,
        machine=machine,
        options=options,
        python=python,
        cpu=cpu,
        cpu_flags=bazel.cpu_flags(cpu, "gcc", bazel.ERA_GCC),
        compiler=bazel.gcc_for(RELEASE, options, python),
        requires=(linux,),
        smoke=Smoke(),
        # What makes this build your own goes here. The class `Build` describes each field.
        answers={"TF_ENABLE_XLA": "0"},  # Answers for TensorFlow's `configure`.
        flags=(),  # More flags for `bazel build`.
        patches=(),  # Such as bazel.Patch(FOLDER / "fix.patch"), with FOLDER from tfrecipes.model.
    )
    return build.plan()


RECIPE = Recipe(
    f"Build TensorFlow {RELEASE.version} from source on Linux",
    plan,
    bazel.GccOptions,
    evidence=Evidence.PLANNED,
    locks=RELEASE.locks,
    example="linux-cpu",
    pythons=RELEASE.pythons,
)

import os
import subprocess
import sys

import pytest

from tfrecipes.model import BadInput
from tfrecipes.tables import cpus
from tfrecipes.tables.profiles import PROFILES

X86 = [name for name in cpus.names() if cpus.find_cpu(name).arch == "x86_64"]


def output(*argv):
    return subprocess.run(argv, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("Westmere", "westmere"),
        (" Sandy Bridge ", "sandybridge"),
        ("x86-64-v3", "x86_64_v3"),
        ("Skylake-Server", "skylake_avx512"),
        ("znver2", "zen2"),
        ("core2duo", "core2"),
        ("PENRYN", "penryn"),
        ("Xeon X5670", "westmere"),
        ("Apple M1", "m1"),
    ],
)
def test_names_as_people_type_them(typed, name):
    assert cpus.find_cpu(typed).name == name


def test_an_unknown_name_gets_the_nearest_and_the_choices():
    with pytest.raises(BadInput, match="westmear") as caught:
        cpus.find_cpu("westmear")
    assert "Did you mean westmere?" in caught.value.problems[0].fix
    assert "haswell" in caught.value.problems[0].fix


def test_the_default_target_is_the_machines_own_cpu():
    assert cpus.target_cpu("", PROFILES["xeon-x5670"]).name == "westmere"
    assert cpus.target_cpu("Native", PROFILES["m1"]).name == "m1"
    assert cpus.target_cpu("haswell", PROFILES["xeon-x5670"]).name == "haswell"


@pytest.mark.parametrize(
    ("cpu", "compiler", "version", "flag"),
    [
        ("westmere", "gcc", "9.5.0", "-march=westmere"),
        ("zen3", "gcc", "9.5.0", "-march=znver2"),
        ("zen3", "gcc", "12", "-march=znver3"),
        ("haswell", "apple-clang", "10.0.0", "-march=haswell"),
        ("m1", "apple-clang", "12.0.5", "-march=armv8.4-a"),
        ("m1", "apple-clang", "15.0.0", "-mcpu=apple-m1"),
    ],
)
def test_flags_suit_the_compilers_age(cpu, compiler, version, flag):
    assert flag in cpus.compiler_flags(cpu, compiler, version)


def test_an_unknown_compiler_is_refused():
    with pytest.raises(BadInput, match="tcc"):
        cpus.compiler_flags("haswell", "tcc", "1.0")


@pytest.mark.needs("linux", "gcc")
def test_real_gcc_takes_each_cpus_flags_and_enables_just_its_vector_sets():
    version = output("gcc", "-dumpfullversion").strip()
    for name in X86:
        flags = cpus.compiler_flags(name, "gcc", version)
        macros = output("gcc", *flags, "-dM", "-E", "-x", "c", os.devnull)
        assert "__x86_64__" in macros, (name, flags)
        features = cpus.find_cpu(name).features
        for feature in ("ssse3", "sse4_1", "sse4_2", "avx", "avx2", "fma"):
            assert (f"__{feature.upper()}__ " in macros) == (feature in features), (name, feature)
        # A gcc older than the CPU may leave AVX-512 unused.
        assert "avx512f" in features or "__AVX512F__ " not in macros, name


@pytest.mark.needs("linux", "qemu-x86_64")
@pytest.mark.slow
def test_real_qemu_knows_every_model():
    assert {cpus.find_cpu(name).qemu for name in X86} <= set(
        output("qemu-x86_64", "-cpu", "help").split()
    )


@pytest.mark.parametrize("name", PROFILES)
def test_each_profile_has_its_cpus_features(name):
    machine = PROFILES[name]
    cpu = cpus.find_cpu(machine.cpu)
    assert (machine.arch, machine.cpu_features) == (cpu.arch, cpu.features)


def test_a_profile_loads_without_archspec():
    code = (
        "import sys, tfrecipes.tables.cpus; from tfrecipes.machines.lookup import machine_for;"
        "print(machine_for('m1').cpu, 'archspec' in sys.modules)"
    )
    assert output(sys.executable, "-c", code) == "m1 False\n"

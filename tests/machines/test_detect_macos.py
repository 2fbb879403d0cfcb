import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import machines as samples
from tfrecipes.machines.detect_macos import describe_mac, macos_version, parse_displays
from tfrecipes.model import Gpu, version_tuple


@pytest.mark.parametrize(
    ("brand", "cpu"), [("Apple M1", "m1"), ("Apple M2 Max", "m2"), ("Apple A18 Pro", "m1")]
)
def test_apple_silicon_is_read_without_the_slow_profiler(brand, cpu):
    machine = samples.mac("arm64", samples.apple_sysctl(brand), "14.7.1")
    assert (machine.os, machine.os_version, machine.cpu) == ("macos", "14.7.1", cpu)
    assert machine.memory_gb == 16
    assert machine.gpu("apple")
    assert not machine.under_rosetta


def test_a_chip_newer_than_we_know_counts_as_the_newest_known():
    machine = samples.mac("arm64", samples.apple_sysctl("Apple M19 Ultra"), "40.0")
    assert machine.cpu_brand == "Apple M19 Ultra"
    assert {"bf16", "sme"} <= machine.cpu_features


def test_a_virtual_mac_has_no_gpu():
    assert samples.mac("arm64", samples.apple_sysctl("Apple M1 (Virtual)"), "15.5").gpus == ()
    assert parse_displays("Chipset Model: Apple Paravirtualized Graphics Device\n") == ()


def test_rosetta_does_not_hide_the_hardware():
    machine = samples.mac("x86_64", samples.ROSETTA_SYSCTL, "10.16")
    assert (machine.arch, machine.process_arch, machine.os_version) == ("arm64", "x86_64", "11.0")
    assert machine.under_rosetta
    assert "sse4_2" not in machine.cpu_features


def test_an_x86_python_is_seen_even_if_sysctl_itself_ran_natively():
    assert samples.mac("x86_64", samples.apple_sysctl("Apple M3"), "15.1").under_rosetta


@pytest.mark.parametrize(
    ("stated", "kernel", "true"),
    [
        ("10.16", "20.6.0", "11.0"),
        ("10.16", "22.1.0", "13.0"),
        ("10.16", "25.1.0", "26.0"),
        ("16.0", "25.0.0", "26.0"),
        ("10.16", "", "11.0"),
        ("", "17.7.0", "10.13"),
        ("10.13.6", "17.7.0", "10.13.6"),
        ("12.3", "21.4.0", "12.3"),
    ],
)
def test_the_true_macos_version(stated, kernel, true):
    assert macos_version(samples.sw_vers(stated), kernel) == true


def test_an_intel_mac_with_two_gpus():
    machine = samples.mac("x86_64", samples.COFFEE_LAKE_SYSCTL, "13.7.1", samples.TWO_GPUS)
    assert (machine.arch, machine.cpu, machine.memory_gb) == ("x86_64", "skylake", 32)
    assert {"avx", "avx2", "fma", "sse4_2"} <= machine.cpu_features
    assert machine.gpus == (
        Gpu("intel", "Intel UHD Graphics 630"),
        Gpu("amd", "Radeon Pro 560X", 4096),
    )


@pytest.mark.parametrize(
    ("sysctl", "cpu"), [(samples.WESTMERE_SYSCTL, "westmere"), (samples.PENRYN_SYSCTL, "penryn")]
)
def test_an_old_mac_with_a_geforce(sysctl, cpu):
    machine = samples.mac("x86_64", sysctl, "10.13.6", samples.GEFORCE)
    assert machine.cpu == cpu
    assert "avx" not in machine.cpu_features
    assert machine.gpus == (Gpu("nvidia", "NVIDIA GeForce GTX 1060 6GB", 6143, "", "6.1"),)


def test_the_kernels_names_for_avx512_become_linuxs():
    sysctl = samples.COFFEE_LAKE_SYSCTL.replace(
        "CLFSOPT", "CLFSOPT AVX512VNNI AVX512BITALG AVX512VPOPCNTDQ"
    )
    features = samples.mac("x86_64", sysctl, "13.7.1", "").cpu_features
    assert {"avx512_vnni", "avx512_bitalg", "avx512_vpopcntdq"} <= features


@pytest.mark.parametrize(
    ("name", "capability"),
    [
        ("NVIDIA TITAN X", "6.1"),
        ("NVIDIA TITAN X (Pascal)", "6.1"),
        ("NVIDIA TITAN Xp", "6.1"),
        ("NVIDIA GeForce GTX TITAN X", "5.2"),
        ("NVIDIA GeForce GTX TITAN Black", "3.5"),
    ],
)
def test_each_titan_has_its_own_compute_capability(name, capability):
    (gpu,) = parse_displays(f"Chipset Model: {name}\n")
    assert gpu.compute_capability == capability


def test_a_mac_whose_commands_all_fail_is_still_described():
    machine = describe_mac(samples.bare("arm64", kernel="23.6.0"), lambda argv: None)
    assert (machine.os_version, machine.cpu) == ("14.0", "m1")


_LINES = (samples.COFFEE_LAKE_SYSCTL + samples.TWO_GPUS + samples.sw_vers("10.16")).splitlines()
_DAMAGED = st.lists(
    st.builds(
        lambda line, cut, junk: line[:cut] + junk,
        st.sampled_from(_LINES),
        st.integers(0, 99),
        st.text(max_size=6),
    )
).map("\n".join)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(_DAMAGED)
def test_damaged_output_still_gives_a_mac(output):
    machine = describe_mac(samples.bare("x86_64"), lambda argv: output)
    assert version_tuple(machine.os_version)[:2] not in ((), (10, 16))
    assert machine.memory_gb >= 0
    assert len(parse_displays(output)) <= output.count("Chipset Model:")

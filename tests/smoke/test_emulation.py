"""Emulated CPUs, with real qemu and programs that need no numpy."""

import os
import signal
import subprocess

import pytest

from tfrecipes.model import BadInput, Unsupported
from tfrecipes.smoke.emulation import NoEmulator, check_openblas, emulator


@pytest.mark.parametrize(("cpu", "status"), [("Westmere", -signal.SIGILL), ("haswell", 0)])
@pytest.mark.needs("linux", "cc", "qemu-x86_64")
@pytest.mark.slow
def test_avx_runs_only_where_the_cpu_has_it(tmp_path, cpu, status):
    source = b'int main(void) { __asm__("vzeroupper"); return 0; }'
    subprocess.run(["cc", "-xc", "-", "-o", tmp_path / "avx"], input=source, check=True)
    done = subprocess.run([*emulator(cpu), tmp_path / "avx"], cwd=tmp_path, capture_output=True)
    assert done.returncode == status and b"warning" not in done.stderr


@pytest.mark.needs("linux", "qemu-x86_64")
@pytest.mark.slow
def test_the_program_gets_the_users_variables_unchanged():
    native, emulated = (
        sorted(subprocess.check_output([*before, "/usr/bin/env", "-0"]).split(b"\0"))
        for before in ([], emulator("westmere"))
    )
    assert emulated == native and len(native) > len(os.environ)


@pytest.mark.parametrize(
    ("cpu", "core"), [("westmere", "Haswell"), ("ivybridge", "ZEN"), ("icelake", "SkylakeX")]
)
def test_an_openblas_core_that_would_crash_is_named(cpu, core):
    with pytest.raises(Unsupported, match=f"OPENBLAS_CORETYPE={core}"):
        check_openblas(cpu, {"OPENBLAS_CORETYPE": core})
    check_openblas(cpu, {"OPENBLAS_CORETYPE": "Nehalem"})
    check_openblas(cpu, {})


def test_a_missing_qemu_says_how_to_get_it(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(NoEmulator) as caught:
        emulator("westmere")
    assert "install qemu-user" in caught.value.problems[0].fix


def test_cpus_that_cannot_be_emulated_are_refused():
    with pytest.raises(BadInput, match="Unknown CPU"):
        emulator("westmeer")
    with pytest.raises(Unsupported, match="Only x86_64"):
        emulator("m1")

"""build-deps: its plans for Macs and Linux, and real builds of the packages that take seconds."""

import shlex
import subprocess
import sysconfig
from dataclasses import replace
from pathlib import Path

import pytest

from support.fetch import tar_bytes
from tfrecipes.conda import install as conda
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.model import BadInput, BuildWheel, Download, Install, Probe, Run, Unsupported
from tfrecipes.tables.profiles import PROFILES

M1, LINUX = PROFILES["m1"], PROFILES["linux-cpu"]


def actions(kind, machine, recipe="build-deps", **options):
    plan = catalogue().plan(recipe, machine, options)
    return [action for action in plan.actions() if isinstance(action, kind)]


def builds(machine, recipe="build-deps", **options):
    return {wheel.project: wheel for wheel in actions(BuildWheel, machine, recipe, **options)}


@pytest.mark.parametrize(("name", "brew"), [("m1", "/opt/homebrew"), ("intel-mac", "/usr/local")])
def test_a_mac_builds_against_the_homebrew_of_its_own_cpu(name, brew):
    machine = PROFILES[name]
    numpy, grpcio, h5py = builds(machine).values()
    assert (numpy.pin, grpcio.pin, h5py.pin) == ("numpy==1.19.5", "grpcio==1.38.1", "h5py==3.1.0")
    assert numpy.env["OPENBLAS"] == f"{brew}/opt/openblas"
    assert grpcio.env["LDFLAGS"] == f"-L{brew}/opt/openssl@3/lib"
    assert (h5py.env["HDF5_DIR"], h5py.against) == (f"{brew}/opt/hdf5", (numpy.saves,))
    assert {w.env["ARCHFLAGS"] for w in (numpy, grpcio, h5py)} == {f"-arch {machine.arch}"}
    assert [probe.install for probe in actions(Probe, machine) if probe.install] == [
        (f"{brew}/bin/brew", "install", formula) for formula in ("openblas", "openssl@3", "hdf5")
    ]


def test_linux_on_arm_looks_in_debians_folder_for_that_cpu():
    h5py = builds(PROFILES["linux-arm64"])["h5py"]
    assert h5py.env["HDF5_DIR"] == "/usr/lib/aarch64-linux-gnu/hdf5/serial"


def test_a_library_of_the_users_is_found_at_run_time_whatever_its_path():
    own = Path("/my 库/it's ssl")
    env = builds(LINUX, openssl=own)["grpcio"].env
    assert f"-I{own}/include" in shlex.split(env["CFLAGS"])
    assert shlex.split(env["LDFLAGS"]) == [f"-L{own}/lib", f"-Wl,-rpath,{own}/lib"]


@pytest.mark.parametrize(("memory", "jobs"), [(64, "12"), (4, "3"), (0.5, "1")])
def test_jobs_are_capped_by_cores_and_memory(memory, jobs):
    numpy = builds(replace(LINUX, memory_gb=memory))["numpy"]
    assert numpy.pace == {"NPY_NUM_BUILD_JOBS": jobs}


def test_h5py_brings_numpy_and_names_are_read_in_any_case():
    assert list(builds(LINUX, package=(" H5py == 3.1.0",))) == ["numpy", "h5py"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"package": ("scipy",)}, "cannot build 'scipy'"),
        ({"package": ("numpy==2.0",)}, "cannot build 'numpy==2.0'"),
        ({"package": ("grpcio==1.34.1", "grpcio==1.38.1")}, "two versions"),
        ({"jobs": -1}, "--jobs"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(BadInput, match=words):
        builds(LINUX, **options)


def test_other_systems_and_rosetta_are_refused():
    with pytest.raises(Unsupported, match="windows"):
        builds(replace(LINUX, os="windows"))
    (problem,) = catalogue().refusals("build-deps", PROFILES["m1-rosetta"], {})
    assert "Rosetta" in problem.cause


@pytest.mark.parametrize(
    ("recipe", "options", "grpcio"),
    [("install-metal", {"tf": "2.5"}, ["1.34.1"]), ("build-m1", {}, [])],
)
def test_the_recipes_that_compose_it_install_each_wheel_that_it_builds(recipe, options, grpcio):
    wheels = builds(M1, recipe, **options)
    assert wheels.keys() >= {"numpy", "h5py", "termcolor", "wrapt"}
    assert [wheel.version for name, wheel in wheels.items() if name == "grpcio"] == grpcio
    installed = {
        ref for install in actions(Install, M1, recipe, **options) for ref in install.wheels
    }
    assert {wheel.saves for wheel in wheels.values()} <= installed


def test_build_m1_compiles_grpcio_and_needs_openssl_only_in_the_step_of_that_name():
    plan = catalogue().plan("build-m1", M1)

    def wanted(plan):
        built = [action.pin for action in plan.actions() if isinstance(action, BuildWheel)]
        probes = [action.what for action in plan.actions() if isinstance(action, Probe)]
        return "grpcio==1.38.1" in built, "OpenSSL" in probes

    assert wanted(plan.up_to("grpcio")) == (True, True)
    assert wanted(plan) == wanted(plan.up_to("compile")) == (False, False)


def test_libclang_is_built_only_on_request_and_for_this_cpu():
    assert not actions(Download, M1)
    (download,) = actions(Download, M1, libclang=True)
    assert download.url.endswith("/llvm-project-11.1.0.src.tar.xz")
    assert "-DLLVM_TARGETS_TO_BUILD=AArch64" in actions(Run, M1, libclang=True)[0].argv


@pytest.mark.parametrize(
    ("language", "source"), [("c", "int x;"), ("c++", "int x = std::numeric_limits<int>::max();")]
)
@pytest.mark.needs("linux", "cc", "g++")
def test_the_flags_of_grpcio_134_supply_its_missing_header(language, source):
    flags = shlex.split(builds(LINUX, package=("grpcio==1.34.1",))["grpcio"].env["CFLAGS"])
    command = ["cc", *flags, "-fsyntax-only", "-x", language, "-"]
    assert subprocess.run(command, input=source, text=True).returncode == 0


#: The three things that h5py 3.1 does and a newer HDF5 refuses. The driver is never called.
AS_H5PY_DOES = """
#include <hdf5.h>
int main(int count, char **words) {
    H5FD_class_t driver = {0};
    void *any = main;
    driver.name = "fileobj";
    driver.open = any, driver.close = any, driver.read = any, driver.write = any;
    driver.get_eoa = any, driver.set_eoa = any, driver.get_eof = any;
    if (count > 1) H5Dread_chunk(0, 0, NULL, NULL, NULL);
    return H5FDregister(&driver) < 0 || H5E_BADATOM < 0;
}
"""


@pytest.mark.registry
@pytest.mark.needs("linux", "cc")
@pytest.mark.slow
def test_the_flags_of_h5py_make_it_work_with_hdf5_2(tmp_path):
    hdf5 = tmp_path / "hdf5"
    conda.install(conda.solve(["hdf5 ==2.1.0 nompi*"], "linux-x86_64", {"__glibc": "2.28"}), hdf5)
    command = ["cc", "-DH5_USE_18_API", "-x", "c", "-", "-o", tmp_path / "program"]
    command += [f"-I{hdf5}/include", f"-I{sysconfig.get_path('include')}"]
    command += [f"-L{hdf5}/lib", f"-Wl,-rpath,{hdf5}/lib", "-lhdf5"]
    plain = subprocess.run(command, input=AS_H5PY_DOES, text=True, capture_output=True)
    assert "H5E_BADATOM" in plain.stderr and plain.returncode
    flags = shlex.split(builds(LINUX)["h5py"].env["CFLAGS"])
    subprocess.run([*command, *flags], input=AS_H5PY_DOES, text=True, check=True)
    subprocess.run([tmp_path / "program"], check=True)


@pytest.mark.needs("linux", "cc")
def test_missing_libraries_are_all_named_before_anything_is_built(cli, tmp_path, home):
    done = cli("build-deps", "--openblas", tmp_path, "--hdf5", tmp_path)
    assert done.returncode == 3
    assert "needs OpenBLAS" in done.stderr and "needs HDF5" in done.stderr
    assert not (home / "work").exists()


@pytest.mark.registry
@pytest.mark.needs("cc")
@pytest.mark.slow
def test_a_wheel_is_reused_until_it_is_damaged_and_never_kept_if_it_does_not_work(
    cli, tmp_path, home
):
    def build(**variables):
        flags = ("--package", "wrapt", "--output", tmp_path / "my 轮子", "--json")
        return cli("build-deps", *flags, env={"CFLAGS": "-O0", **variables})

    first = build()
    assert first.returncode == 0, first.stderr
    wheel = Path(first.json["wheels"]["wrapt"]["path"])
    assert wheel.name.startswith("wrapt-1.12.1-cp39-cp39-") and str(wheel) in first.stderr
    assert (tmp_path / "my 轮子" / wheel.name).read_bytes() == wheel.read_bytes()
    assert build().json["wheels"]["wrapt"]["reused"]

    wheel.write_bytes(wheel.read_bytes()[:-1])
    assert not build().json["wheels"]["wrapt"]["reused"]

    # Other flags mean another build, and wrapt hides a compiler's failure.
    broken = build(CFLAGS="-include no-such-header.h")
    assert broken.returncode == 1 and "was built, but does not work" in broken.stderr
    assert list(home.glob("cache/wheels/*/*.whl")) == [wheel]


@pytest.mark.registry
@pytest.mark.needs("cc")
@pytest.mark.slow
def test_a_source_with_another_hash_is_never_run(cli, tmp_path):
    setup = f"open({str(tmp_path / 'ran')!r}, 'w')".encode()
    (tmp_path / "termcolor-1.1.0.tar.gz").write_bytes(tar_bytes({"t/setup.py": setup}))
    first = cli("build-deps.wheel-tools", "--package", "termcolor")
    assert first.returncode == 0, first.stderr
    alone = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": None}
    done = cli("build-deps", "--package", "termcolor", "--mirror", tmp_path, env=alone)
    assert done.returncode == 1 and "DO NOT MATCH THE HASHES" in done.stderr, done.stderr
    assert not (tmp_path / "ran").exists()

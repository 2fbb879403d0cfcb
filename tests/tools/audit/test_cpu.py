"""The CPU audit, on real libraries, against what qemu does when it runs them as that CPU."""

import signal
import subprocess
import sys

import pytest

from support.audit import MODULE, call, dylib, elf, environment, wheel
from tfrecipes.engine import jobs
from tfrecipes.engine.execution import Execution
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.model import BadInput, StepFailed
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tables.cpus import find_cpu
from tfrecipes.tables.profiles import PROFILES
from tfrecipes.tools.audit import cpu
from tfrecipes.tools.audit.instructions import AT_LOAD, THROUGHOUT, UNCHECKED

HOST = """
#include <dlfcn.h>
int main(int count, char **words) {
  void *library = dlopen(words[1], RTLD_NOW);
  if (!library) return 2;
  ((void (*)(void)) dlsym(library, "run"))();
}
"""
LOOP = "int a[64], b[64]; void run(void) { for (int i = 0; i < 64; i++) a[i] *= b[i]; }\n"
SHIFT = "volatile long n = 3; void run(void) { n = n << n; }\n"
COUNT_ZEROS = "volatile long n = 8; void run(void) { n = __builtin_ctzl(n); }\n"
ASK = """
#include <cpuid.h>
int has_avx2(void) {
  unsigned a, b, c, d;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) && b & bit_AVX2;
}
"""
DISPATCH = f"""{ASK}
int a[64], b[64];
__attribute__((target("avx2"))) void fast(void) {{ for (int i = 0; i < 64; i++) a[i] *= b[i]; }}
void run(void) {{ if (has_avx2()) fast(); }}
"""
NAMED = """
int a[64], b[64];
__attribute__((target("avx"))) void CopyAVX(void) { for (int i = 0; i < 64; i++) a[i] *= b[i]; }
void run(void) {}
"""
CLONES = LOOP.replace("void run", '__attribute__((target_clones("avx2", "default"))) void run')
#: It asks the CPU, but only after its constructor has used the answer that it expects.
CONSTRUCTOR = f"""{ASK}
int a[64], b[64];
__attribute__((constructor, target("avx2"))) STORAGE void early(void) {{
  for (int i = 0; i < 64; i++) a[i] *= b[i];
}}
void run(void) {{ has_avx2(); }}
"""


def many_functions(kernels=0):
    """Like TensorFlow, it asks the CPU and has vector code all over; its kernels lie together."""
    step = "{ for (int i = 0; i < 8; i++) a[i] = a[i] * b[i] + %d; }\n"
    plain = (f"__attribute__((noinline)) void f{n}(void) {step % n}" for n in range(40))
    fast = (f'__attribute__((target("avx2"))) void k{n}(void) {step % n}' for n in range(kernels))
    run = "void run(void) { f1(); %s }\n" % ("if (has_avx2()) k1();" * bool(kernels))
    return "".join([ASK, "int a[8], b[8];\n", *plain, *fast, run])


#: The decoder of instructions has wheels for x86_64 alone.
pytestmark = pytest.mark.needs("x86_64")
CPUS = ("core2duo", "Westmere", "SandyBridge", "Haswell")
#: The source, gcc's flags, the first of `CPUS` that runs it, and the sign that tells.
CASES = {
    "generic": (LOOP, "", "core2duo", None),
    "westmere": (LOOP, "-march=westmere", "Westmere", UNCHECKED),
    "sandybridge": (LOOP, "-march=sandybridge", "SandyBridge", UNCHECKED),
    "haswell": (LOOP, "-march=haswell", "Haswell", UNCHECKED),
    "stripped": (LOOP, "-march=haswell -s", "Haswell", UNCHECKED),
    "no unwind table": (LOOP, "-mavx2 -fno-asynchronous-unwind-tables", "Haswell", UNCHECKED),
    "no vector code": (SHIFT, "-march=haswell", "Haswell", UNCHECKED),
    "tzcnt, which old CPUs run": (COUNT_ZEROS, "", "core2duo", None),
    "asks first": (DISPATCH, "", "core2duo", None),
    "the caller asks": (NAMED, "", "core2duo", None),
    "the loader asks": (CLONES, "", "core2duo", None),
    "constructor": (CONSTRUCTOR.replace("STORAGE", "static"), "", "Haswell", AT_LOAD),
    "exported constructor": (CONSTRUCTOR.replace("STORAGE", ""), "", "Haswell", AT_LOAD),
    "large, avx": (many_functions(), "-mavx", "SandyBridge", THROUGHOUT),
    "large, avx2": (many_functions(), "-mavx2", "Haswell", THROUGHOUT),
    "large, avx with avx2 kernels": (many_functions(10), "-mavx", "SandyBridge", THROUGHOUT),
    "large, mostly kernels": (many_functions(90), "", "core2duo", None),
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("elf")
    for name in ("westmere", "haswell"):
        elf(folder / f"{name}.so", LOOP, f"-march={name}")
    return folder


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    path = tmp_path_factory.mktemp("host") / "host"
    call("gcc", "-x", "c", "-", "-o", path, "-ldl", text=HOST)
    return path


@pytest.mark.needs("linux", "gcc", "qemu-x86_64")
@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_the_verdict_is_what_happens_on_that_cpu(case, host, tmp_path):
    source, flags, oldest, sign = CASES[case]
    library = tmp_path / "ext.so"
    call("gcc", "-shared", "-fPIC", "-O3", *flags.split(), "-xc", "-", "-o", library, text=source)
    packed = wheel(tmp_path, "ext", {"ext/ext.so": library})
    for name in CPUS:
        argv = ["qemu-x86_64", "-cpu", find_cpu(name).qemu, host, library]
        no_core_file = ["sh", "-c", 'ulimit -c 0; exec "$@"', "sh"]
        status = subprocess.run([*no_core_file, *argv], capture_output=True).returncode
        assert status == (0 if CPUS.index(name) >= CPUS.index(oldest) else -signal.SIGILL), name
        report = cpu.audit_wheel(packed, name)
        assert report.ok == (status == 0), (name, report)
        assert {s for files in report.facts["needs"].values() for s in files.values()} == (
            {sign} - {None}
        )


@pytest.mark.parametrize("storage", ["static", ""])
def test_a_constructor_is_found_in_what_lld_linked(storage, tmp_path):
    library = elf(tmp_path / "ext.so", CONSTRUCTOR.replace("STORAGE", storage))
    packed = wheel(tmp_path, "ext", {"ext.so": library})
    report = cpu.audit_wheel(packed, "sandybridge")
    assert (report.ok, report.facts["needs"]["avx2"]) == (False, {"ext.so": AT_LOAD})
    assert cpu.audit_wheel(packed, "haswell").ok


def test_the_command_names_the_feature_the_file_and_the_fix(cli, built, tmp_path):
    folder = tmp_path / "it's 轮子"
    folder.mkdir()
    packed = wheel(folder, "tensorflow", {MODULE: built / "haswell.so"})

    done = cli("audit", packed, "--cpu", "Xeon-X5670", "--json")
    assert (done.returncode, done.json["ok"], done.json["cpu"]) == (1, False, "westmere")
    found = [(problem["name"], problem["file"]) for problem in done.json["problems"]]
    assert found == [("avx", MODULE), ("avx2", MODULE)]

    done = cli("audit", packed, "--machine", "xeon-x5670")
    assert done.returncode == 1
    assert "lacks avx, avx2" in done.stdout
    assert "tfrecipes install-no-avx" in done.stdout

    done = cli("audit", packed, "--cpu", "haswell", "--json")
    assert (done.returncode, done.json["ok"], done.json["problems"]) == (0, True, [])


def test_a_conda_prefix_is_read_beyond_site_packages(cli, built, tmp_path):
    files = {"ext/fine.so": built / "westmere.so", "../../libfast.so.1.2": built / "haswell.so"}
    prefix = environment(tmp_path / "conda", files, conda=True)
    (prefix / "lib/libfast.so").symlink_to("libfast.so.1.2")
    (prefix / "lib/dangling.so").symlink_to("nothing")
    (prefix / "lib/python3.1").symlink_to("python3.9")

    done = cli("audit", "--env", prefix, "--cpu", "westmere", "--json")
    assert done.returncode == 1
    assert done.json["binaries"] == 2
    assert list(done.json["needs"]["avx2"]) == ["../../libfast.so.1.2"]


@pytest.mark.parametrize(
    ("fast", "plain", "ok"),
    [
        ("libmkl_avx2.so.2", "libmkl_def.so.2", True),
        ("_swig_avx2.cpython-39-x86_64-linux-gnu.so", "_swig.cpython-39-x86_64-linux-gnu.so", True),
        ("glibc-hwcaps/x86-64-v3/libz.so", "libz.so", True),
        ("libonly_avx2.so", "libother.so", False),
        ("libopenblas_haswellp-r0.3.so", "libopenblas_other.so", False),
    ],
)
def test_one_of_several_builds_of_a_library_is_left_out(fast, plain, ok, built, tmp_path):
    files = {f"p/{fast}": built / "haswell.so", f"p/{plain}": built / "westmere.so"}
    report = cpu.audit_wheel(wheel(tmp_path, "p", files), "westmere")
    assert (report.ok, report.facts["variants"]) == (ok, [f"p/{fast}"] * ok)


def test_a_wheel_without_machine_code_runs_anywhere(tmp_path):
    report = cpu.audit_wheel(wheel(tmp_path, "p", {"p.py": b""}, tag="py3-none-any"), "core2")
    assert report.ok
    assert "no machine code" in report.summary


def test_a_machine_that_has_no_decoder_is_told_so(built, tmp_path):
    arm64 = "import sys; sys.modules['iced_x86'] = None; import tfrecipes.__main__ as m; m.main()"
    flags = ["audit", wheel(tmp_path, "e", {"e.so": built / "haswell.so"}), "--cpu", "westmere"]
    done = subprocess.run([sys.executable, "-c", arm64, *flags], capture_output=True, text=True)
    assert done.returncode == 3, done.stderr
    assert "Run it on an x86_64 machine" in done.stderr


def test_code_that_cannot_be_found_is_never_a_pass(tmp_path):
    library = elf(tmp_path / "e.so", LOOP, "-march=haswell", "-fno-unwind-tables")
    data = bytearray(library.read_bytes())
    data[40:48], data[60:64] = bytes(8), bytes(4)  # The ELF header now lists no sections.
    library.write_bytes(data)
    with pytest.raises(BadInput, match="does not say where its code is"):
        cpu.audit_wheel(wheel(tmp_path, "e", {"e.so": library}), "westmere")


def test_other_platforms_are_named(built, tmp_path):
    x86 = (built / "haswell.so").read_bytes()
    others = {
        "macOS": {"e.so": dylib(tmp_path / "e.so", "e")},
        "Linux on arm64": {"e.so": x86[:18] + b"\xb7\0" + x86[20:]},
        "Windows": {"e.pyd": b"MZ" + bytes(100)},
    }
    for name, files in others.items():
        with pytest.raises(BadInput, match=f"is for {name}"):
            cpu.audit_wheel(wheel(tmp_path, "e", files), "westmere")
    with pytest.raises(BadInput, match="is for macosx_12_0_arm64"):
        cpu.audit_wheel(wheel(tmp_path, "e", {}, tag="cp39-cp39-macosx_12_0_arm64"), "westmere")


@pytest.mark.parametrize("size", [0, 30, 700])
def test_a_truncated_library_is_refused(size, built, tmp_path):
    prefix = environment(tmp_path, {"e.so": (built / "haswell.so").read_bytes()[:size]})
    with pytest.raises(BadInput, match=r"e\.so.*truncated"):
        cpu.audit_environment(Prefix(prefix), "westmere")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--cpu", "westmeer"], "Did you mean westmere"),
        (["--cpu", "m1"], "reads x86_64 code only"),
        (["--cpu", "westmere", "--env", "x"], "Both a wheel and --env"),
        (["--cpu", "westmere", "--plugin", "x.whl"], "Give one of them"),
    ],
)
def test_wrong_flags_are_refused(flags, said, cli, built, tmp_path):
    done = cli("audit", wheel(tmp_path, "e", {"e.so": built / "haswell.so"}), *flags)
    assert done.returncode == 2
    assert said in done.stderr


def test_the_job_passes_one_build_and_fails_the_other(built, tmp_path):
    run = Execution(PROFILES["linux-cpu"], WorkContext(log=tmp_path / "log"))
    for name in ("westmere", "haswell"):
        wheel(tmp_path, f"[{name}]", {MODULE: built / f"{name}.so"})
    assert jobs.cpu(run, wheel=f"{tmp_path}/[westmere]-*.whl", cpu="westmere")["binaries"] == 1
    with pytest.raises(StepFailed, match="westmere lacks avx"):
        jobs.cpu(run, wheel=f"{tmp_path}/[haswell]-*.whl", cpu="westmere")
    assert "will not run on westmere" in run.ctx.log.read_text()
    with pytest.raises(StepFailed, match="2 files match"):
        jobs.cpu(run, wheel=f"{tmp_path}/*.whl", cpu="westmere")


@pytest.mark.tensorflow
@pytest.mark.parametrize(("tf", "python"), [("2.4.1", "3.7"), ("2.20.0", "3.9")])
def test_in_a_real_environment_only_tensorflow_needs_avx(tf, python, tensorflow_env):
    prefix = Prefix(tensorflow_env(tf, python))
    assert list(prefix.site_packages.glob("numpy.libs/*openblas*"))
    report = cpu.audit_environment(prefix, "westmere")
    assert [problem.name for problem in report.problems] == ["avx"]
    assert {file.split("/")[0] for file in report.facts["needs"]["avx"]} == {"tensorflow"}
    assert report.facts["binaries"] > len(report.facts["needs"]["avx"]) + 30
    assert report.facts["unread"] == []

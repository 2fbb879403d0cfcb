"""Reading what Bazel, `configure` and TensorFlow's sources say."""

import base64
from importlib import metadata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tfrecipes.engine.bazel import canary, commands, steps
from tfrecipes.engine.bazel.output import errors, process_counts, progress, read_failures
from tfrecipes.engine.bazel.preflight import bazel_range, required_packages
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.model import BadInput
from tfrecipes.system.credentials import redact
from tfrecipes.system.work_folders import work_root

QUICK = settings(max_examples=100, derandomize=True, deadline=None, database=None)
ANSWERS = {"PYTHON_BIN_PATH": "/env/python", "CC_OPT_FLAGS": "-march=westmere -Wno-sign-compare"}
WRITTEN = """\
build --action_env PYTHON_BIN_PATH="/env/python"
build:opt --copt=-march=westmere
build:opt --host_copt=-march=westmere
build:opt --copt=-Wno-sign-compare
build:opt --host_copt=-Wno-sign-compare
build:opt --host_copt=-march=native
test:v1 --test_tag_filters=-benchmark-test,-no_oss
"""


@QUICK
@given(st.integers(0, 10**6), st.integers(0, 10**6))
def test_progress_is_read_with_its_commas(done, total):
    line = f"[{done:,} / {total:,}] Compiling a.cc; 3s local"
    assert progress(line) == (done, total)


@QUICK
@given(st.text())
def test_any_text_can_be_read(text):
    assert progress(f"x{text}") is None
    assert all(count >= 0 for count in process_counts(f"INFO: 1 process: {text}.").values())
    assert all(part.replace(".", "0").isdigit() for part in bazel_range(text) if part)
    assert required_packages(f"REQUIRED_PACKAGES = [{text!r}, other()]")[1:] == []
    assert list(steps.mismatches(f"build {text}", ANSWERS))


@pytest.mark.parametrize(
    ("line", "counts"),
    [
        ("INFO: 0 processes.", {}),
        ("INFO: 1 process: 1 internal.", {}),
        ("INFO: 7578 processes: 41 internal, 7537 local.", {"local": 7537}),
        ("INFO: 5 processes: 3 remote cache hit, 2 local.", {"remote cache hit": 3, "local": 2}),
    ],
)
def test_process_counts(line, counts):
    assert process_counts(f"INFO: Elapsed time: 1s\n{line}\n") == counts


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("_TF_MIN_BAZEL_VERSION = '3.7.2'\n_TF_MAX_BAZEL_VERSION = '3.99.0'", ("3.7.2", "3.99.0")),
        ("_TF_MIN_BAZEL_VERSION = '3.7.2'\n#_TF_MAX_BAZEL_VERSION = '3.99.0'", ("3.7.2", "")),
        ("  version = check_bazel_version('0.24.1', '0.25.2')", ("0.24.1", "0.25.2")),
        ("def main(): pass", ("", "")),
    ],
)
def test_the_range_of_bazel(source, expected):
    assert bazel_range(source) == expected


def failed_link(lines):
    return f"""\
ld: warning: directory not found for option '-F/System/Library/Frameworks/'
ERROR: /tree/BUILD:1:1: Linking of rule '//:a.so' failed (Exit 1) gcc failed: error executing
  (cd /execroot && \\
  exec env - \\
    PATH=/bin \\
  /bin/gcc -shared -o a.so -Wl,@a.params)
{lines}
Target //:a.so failed to build
INFO: Elapsed time: 2s
"""


#: As each linker printed them, but for the last, which is from a user's report.
LINKERS = {
    "GNU ld": "/usr/bin/ld.bfd: a.o: in function `main':\n"
    "a.c:(.text+0x5): undefined reference to `missing'\n"
    "collect2: error: ld returned 1 exit status",
    "gold": "a.o:a.c:function main: error: undefined reference to 'missing'",
    "lld": "ld.lld: error: undefined symbol: missing\n"
    ">>> referenced by a.c\n"
    ">>>               a.o:(main)",
    "Apple's ld": "Undefined symbols for architecture arm64:\n"
    '  "_missing", referenced from:\n'
    "      _main in a.o\n"
    "ld: symbol(s) not found for architecture arm64",
    "Xcode 14's ld": "ld: malformed trie, node past end file 'bazel-out/host/bin/a.so'",
}


@pytest.mark.parametrize("linker", LINKERS)
def test_a_failed_link_gives_the_linkers_lines_and_not_the_command(linker):
    first, *rest = errors(failed_link(LINKERS[linker])).splitlines()
    assert first.startswith("ERROR: /tree/BUILD")
    assert rest == LINKERS[linker].splitlines()


def test_a_long_list_of_symbols_keeps_its_start_and_the_verdict():
    start, *_, verdict = LINKERS["Apple's ld"].splitlines()
    symbols = [f'  "_symbol{n}", referenced from:\n      _f{n} in a.o' for n in range(100)]
    lines = errors(failed_link("\n".join([start, *symbols, verdict]))).splitlines()
    assert (len(lines), lines[1], lines[-1]) == (14, start, verdict)
    assert "... and 190 more lines, in the log" in lines


def test_only_the_canaries_that_bazel_cannot_analyse_are_left_out():
    labels = ["@a//:x", "@a//:xy", "@b//c:d"]
    aborted = "\nERROR: Analysis of target '//tfrecipes_canary:canary' failed; build aborted"
    assert (
        canary.unusable(labels, f"no such target '@a//:xy': not declared{aborted}") == labels[1:2]
    )
    assert canary.unusable(labels, f"no such package '@b//c': no BUILD{aborted}") == labels[2:]
    assert canary.unusable(labels, aborted) == labels
    assert canary.unusable(labels, "ERROR: C++ compilation of rule '@a//:x' failed") == []


def test_a_canary_that_keeps_going_names_a_missing_package_of_the_trees_own():
    labels = ["@a//:x", "//tensorflow/lite/kernels:all"]
    output = (
        "ERROR: no such package 'tensorflow/lite/kernels': BUILD file not found\n"
        "WARNING: errors encountered while analyzing target '//tfrecipes_canary:canary'"
    )
    assert canary.unusable(labels, output) == labels[1:]


def test_saved_flags_become_one_option_each_or_none():
    argv = ["build", "--copt=-a\n-b=c", "--host_linkopt=", "--define=", "--copt"]
    assert commands.one_flag_each(argv) == [
        "build",
        "--copt=-a",
        "--copt=-b=c",
        "--define=",
        "--copt",
    ]


def failed_compile(file, output, status="Exit 1"):
    """In the words of the Bazels before 4.1, which name the rule and not the file."""
    return f"""\
ERROR: /tree/BUILD:1:1: C++ compilation of rule '//:a' failed ({status}) gcc failed: error executing
  (cd /execroot && \\
  /bin/gcc -O2 -c {file} -o a.o)
{output}
[5 / 9] Compiling other.cc; 3s local
"""


def test_each_failed_file_is_listed_once_with_its_first_error_and_a_link_is_not_lost():
    output = [
        "INFO: From Compiling fine.cc:\nfine.cc:1:1: warning: error: only a word\n",
        failed_compile(
            "a.cc", "In file included from a.cc:\nx.h:1: error: one\na.cc:2: error: two"
        ),
        failed_compile("a.cc", "x.h:1: error: one"),
        failed_compile("b.cc", "x.h:1: error: one"),
        failed_compile("large.cc", "", "Killed"),
        failed_link(LINKERS["gold"]),
    ]
    lines = read_failures("".join(output).splitlines()).report().splitlines()
    assert "(3)" in lines[0]
    assert lines[1:5] == ["a.cc", "b.cc", "    x.h:1: error: one", "large.cc"]
    assert "(Killed)" in lines[5]
    assert "Linking of rule" in lines[6]
    assert lines[7:] == [LINKERS["gold"]]


def test_only_cpu_flags_leave_the_builds_own_tools():
    kept = steps.without_host_cpu_flags(WRITTEN)
    assert [line for line in kept.splitlines() if "-march" in line or "host" in line] == [
        "build:opt --copt=-march=westmere",
        "build:opt --host_copt=-Wno-sign-compare",
    ]
    assert list(steps.mismatches(kept, ANSWERS)) == []


@pytest.mark.parametrize(
    ("written", "answers", "mismatch"),
    [
        (WRITTEN.replace("/env/", "/usr/"), {}, "PYTHON_BIN_PATH is /usr/python, not /env/python"),
        (f"{WRITTEN}build --copt=-mavx2", {}, "the flag -mavx2 was not asked for"),
        (f"{WRITTEN}build --config=cuda", {}, "CUDA is on"),
        (WRITTEN, {"TF_NEED_CUDA": "1"}, "CUDA is off"),
        (
            f'{WRITTEN}build --action_env TF_CUDA_COMPUTE_CAPABILITIES="3.5,7.0"',
            {"TF_CUDA_COMPUTE_CAPABILITIES": "6.1"},
            "TF_CUDA_COMPUTE_CAPABILITIES is 3.5,7.0, not 6.1",
        ),
    ],
)
def test_a_default_taken_in_silence_is_found(written, answers, mismatch):
    assert list(steps.mismatches(written, {**ANSWERS, **answers})) == [mismatch]


def test_a_grpc_password_becomes_a_header_that_logs_hide():
    argv = ["--remote_cache=grpcs://me:p%40ss@cache:443", "--host_action_env=A=1"]
    token = base64.b64encode(b"me:p@ss").decode()
    words = commands.adapted(argv, "4.1.0")
    assert words == [
        "--remote_cache=grpcs://cache:443",
        "--host_action_env=A=1",
        f"--remote_header=authorization=Basic {token}",
    ]
    assert token not in redact(" ".join(words))
    assert commands.adapted(argv[1:], "3.1.0") == []
    with pytest.raises(BadInput, match="cannot send a password"):
        commands.adapted(argv, "0.29.1")


def test_builds_leave_a_home_whose_path_is_not_plain(tmp_path, monkeypatch, home):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    assert work_root() == home / "work"
    roots = set()
    for name in ("Application Support", "构建", "o'brien"):
        monkeypatch.setenv("TFRECIPES_HOME", str(tmp_path / name))
        assert not work_root(create=False).exists()
        roots.add(work_root())
    assert roots == set((tmp_path / "caches/tfrecipes-work").iterdir())
    assert len(roots) == 3


@pytest.mark.tensorflow
def test_the_pins_and_the_reader_agree_with_the_real_release(tensorflow_env):
    site = tensorflow_env("2.4.1", "3.7") / "lib/python3.7/site-packages"

    def table(requirements):
        return {canonicalize_name(each.name): each.specifier for each in requirements}

    declared = table(
        map(Requirement, metadata.Distribution.at(*site.glob("tensorflow*-2.4.1.*")).requires)
    )
    (lock,) = catalogue().recipe("build-cuda-macos").locks
    pinned = (Requirement(b.text) for b in lock.bounds if "requires it" in b.reason)
    assert table(pinned) == declared
    read = required_packages((site / "tensorflow/tools/pip_package/setup.py").read_text())
    del declared["grpcio"]  # setup.py appends this one.
    assert table(read) == declared

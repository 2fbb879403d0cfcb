"""`build-old-cpu` on the miniature tree, with a real Bazel and the era's real compiler.

The tests share one home, as a user's builds do. Each one leaves it fit for any other, and
their order spares runs of Bazel.
"""

import base64
import functools
import gzip
import http.server
import json
import os
import re
import shutil
import signal
import subprocess
import threading
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.bazel import (
    miniature_build,
    miniature_copy,
    processes_in,
    publish_dependency,
    remote_service,
    script,
    short_lived,
    snapshot,
    wait_for,
)
from support.program import run_cli, start_cli

pytestmark = [pytest.mark.bazel, pytest.mark.registry, pytest.mark.needs("linux", "git", "patch")]

#: TensorFlow's own files.
COMPILES = 4
#: With one link, and the script that loads the library to write the API.
ACTIONS = COMPILES + 2
#: The dependency's one file. `canary` compiles it, unless it has passed before.
DEPENDENCY = 1
REPORT = "import json, tensorflow as t; print(json.dumps([t.sum_of_squares(10), t.build_info()]))"
DOUBLE_THE_SUM = """\
--- a/tensorflow/core/kernels/sum_op.cc
+++ b/tensorflow/core/kernels/sum_op.cc
@@ -7,3 +7,3 @@
   for (int i = 0; i < count; ++i) total += values[i];
-  return total;
+  return 2 * total;
 }
"""


@dataclass
class Builder:
    top: Path
    bazel: Path

    @property
    def home(self):
        return self.top / "Application Support" / "o'brien 构建"

    @property
    def source(self):
        return self.top / "my tensorflow 源码"

    @property
    def env(self):
        return {"TFRECIPES_HOME": self.home, "XDG_CACHE_HOME": self.top / "caches"}

    @property
    def work(self):
        return next(self.top.glob("caches/tfrecipes-work/*/build-old-cpu-py3.7"))

    def arguments(self, *flags, step="compile", cpu="westmere"):
        return [*miniature_build(self.bazel, step, self.source, cpu), *flags]

    def attempt(self, *flags, env=None, **choices):
        arguments = self.arguments(*flags, "--json", **choices)
        return run_cli(*arguments, env={**self.env, **(env or {})})

    def build(self, *flags, **choices):
        done = self.attempt(*flags, **choices)
        assert done.returncode == 0, done.stdout + done.stderr
        # The remote service names the compiler's folder, and is the test's own.
        assert [words for words in processes_in(self.work) if "buildbox-casd" not in words] == []
        return done.json

    def forget_outputs(self):
        for name in ("execroot", "action_cache"):
            shutil.rmtree(self.work / "bazel" / "out" / name, ignore_errors=True)

    def compiler(self, path, before=""):
        """The era's compiler behind a script, with which a test can hold or change it."""
        gcc = self.work / "compiler/bin/x86_64-conda-linux-gnu-gcc"
        return script(path, f'{before}\nexec {gcc} "$@"')


@pytest.fixture(scope="module")
def builder(tmp_path_factory, old_bazel):
    top = tmp_path_factory.mktemp("builds")
    binary = shutil.copy(old_bazel, top / "my bazel 工具")  # A downloaded one is in the home.
    builder = Builder(top, short_lived(top / "my launcher 工具", binary))
    miniature_copy(builder.source)
    return builder


@pytest.fixture(scope="module", autouse=True)
def first(builder):
    """The first build, from nothing."""
    before = snapshot(builder.source)
    record = builder.build("--output", builder.top / "my wheels", step="install")
    assert snapshot(builder.source) == before
    return record


def report(python, *emulator):
    done = subprocess.run([*emulator, python, "-c", REPORT], capture_output=True, text=True)
    return json.loads(done.stdout) if done.returncode == 0 else done.returncode


def audit(wheel):
    return run_cli("audit", wheel, "--cpu", "westmere", "--json")


@pytest.mark.everyday
def test_the_wheel_is_installed_and_computes(first):
    total, info = report(first["python"])
    assert (total, info["features"].split()) == (385, ["sse4_2"])


@pytest.mark.needs("qemu-x86_64")
def test_a_westmere_build_runs_as_westmere_and_audit_says_so(builder, first):
    total, info = report(first["python"], "qemu-x86_64", "-cpu", "Westmere")
    assert total == 385
    assert info["features"].split() == ["sse4_2"]
    assert info["compiler"] == "9.5.0"
    assert info["numpy_api"] == 0xD  # numpy 1.18, as locked.
    assert Path(first["wheel"]).parent == builder.top / "my wheels"
    assert audit(first["wheel"]).json["ok"]
    assert not first["published"]


@pytest.mark.everyday
def test_the_compile_reuses_the_canarys_work_and_other_labels_are_left_out(builder, first):
    names = [step["name"] for step in first["steps"]]
    assert names[names.index("configure") :][1:4] == ["fetch", "canary", "compile"]
    assert first["build"]["canary"]["labels"] == ["@boringssl//:crypto"]
    assert first["build"]["actions"] == {"local": ACTIONS}
    assert not (builder.work / "tree" / "tfrecipes_canary").exists()


@pytest.mark.everyday
def test_the_disk_cache_is_in_the_home_whatever_its_name(builder):
    assert list(builder.home.parent.iterdir()) == [builder.home]
    assert len(list((builder.home / "cache/bazel/actions").rglob("*"))) > ACTIONS


@pytest.mark.everyday
def test_the_wheel_needs_no_library_newer_than_its_compiler(first):
    with zipfile.ZipFile(first["wheel"]) as wheel:
        library = wheel.read(next(name for name in wheel.namelist() if name.endswith(".so")))
    assert max(map(int, re.findall(rb"GLIBCXX_3\.4\.(\d+)", library))) <= 28  # GCC 9's.
    assert max(map(int, re.findall(rb"GLIBC_2\.(\d+)", library))) <= 17


def test_nothing_changed_compiles_nothing_and_a_failed_smoke_publishes_nothing(builder, first):
    before = builder.build(step="package")
    made = Path(before["wheel"]).stat().st_mtime_ns
    # Neither the user's PATH nor their variables for configure are inputs of the build.
    others = {"PATH": f"/opt/other:{os.environ['PATH']}", "CC": "false", "TF_NEED_CUDA": "1"}
    done = builder.attempt(step="", env=others)
    assert done.returncode == 1
    assert [step["name"] for step in done.json["steps"] if not step["ok"]] == ["smoke"]
    assert done.json["build"]["actions"] == {}
    assert "--nobuild" not in Path(done.json["log"]).read_text()
    assert "canary" not in done.json["build"]
    assert Path(done.json["wheel"]).stat().st_mtime_ns == made
    assert not list((builder.home / "envs").glob("tf*"))
    assert "Unanswered" not in Path(first["log"]).read_text()


@pytest.mark.needs("qemu-x86_64")
def test_a_haswell_build_crashes_as_westmere_and_audit_says_so(builder, first):
    output = builder.top / "both"
    output.mkdir()
    shutil.copy(first["wheel"], output)
    record = builder.build("--output", output, step="install", cpu="Haswell")
    assert record["build"]["actions"] == {"local": ACTIONS}
    assert report(record["python"], "qemu-x86_64", "-cpu", "Haswell")[0] == 385
    assert report(record["python"], "qemu-x86_64", "-cpu", "Westmere") == -signal.SIGILL
    verdict = audit(record["wheel"])
    assert verdict.returncode == 1
    assert "avx" in json.dumps(verdict.json["problems"]).lower()
    (kept,) = output.glob("*.old")
    assert kept.read_bytes() == Path(first["wheel"]).read_bytes()

    # Going back costs no compiling, even with Bazel's own unpacked files damaged.
    next((builder.work / "bazel" / "install").rglob("process-wrapper")).unlink()
    assert builder.build()["build"]["actions"] == {"remote cache hit": ACTIONS}


def test_a_patch_rebuilds_only_what_it_touches_and_its_mistake_is_shown(builder, tmp_path):
    patch = tmp_path / "double.patch"
    patch.write_text(DOUBLE_THE_SUM.replace("2 *", "two *"))
    done = builder.attempt("--patch", patch)
    assert done.returncode == 1
    assert re.search(r"sum_op.cc:8:\d+: error: .two. was not declared", done.json["error"])
    assert "INFO" not in done.json["error"]

    patch.write_text(DOUBLE_THE_SUM)
    record = builder.build("--patch", patch, "--env", "patched", step="install")
    assert record["build"]["actions"]["local"] == 3  # One compile, the link and the API.
    assert report(record["python"])[0] == 770


def test_a_failed_link_shows_the_linkers_own_lines(builder, tmp_path):
    patch = tmp_path / "twice.patch"
    patch.write_text(DOUBLE_THE_SUM.replace("2 * total;", "total; } void Fill(float*, int) {"))
    error = builder.attempt("--patch", patch).json["error"]
    assert re.search(r"multiple definition of .tensorflow::Fill", error)
    assert "fill_op" in error
    assert "exec env" not in error


@pytest.mark.needs("bwrap")
def test_a_remote_executor_compiles_and_a_clean_build_takes_that_from_the_cache(
    builder, tools, tmp_path
):
    builder.build(step="canary")
    compiles = COMPILES + DEPENDENCY
    with remote_service(tools, tmp_path / "storage", [builder.work / "compiler"]) as url:
        builder.forget_outputs()
        actions = builder.build("--remote-executor", url)["build"]["actions"]
        assert actions == {"remote": compiles, "local": ACTIONS - COMPILES}
        builder.forget_outputs()
        record = builder.build("--remote-cache", url, "--env", "remote", step="install")
    assert record["build"]["actions"] == {"remote cache hit": compiles, "local": ACTIONS - COMPILES}
    assert report(record["python"])[0] == 385


def test_a_local_build_fills_a_cache_whose_password_is_kept_nowhere(builder):
    stored = {}
    expected = f"Basic {base64.b64encode(b'builder:hunter2secret').decode()}"

    class Cache(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.answer(200 if self.path in stored else 404, stored.get(self.path, b""))

        def do_PUT(self):
            content = self.rfile.read(int(self.headers["Content-Length"]))
            if self.headers["Authorization"] == expected:
                stored[self.path] = content
            self.answer(200, b"")

        def answer(self, status, content):
            self.send_response(status if self.headers["Authorization"] == expected else 401)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Cache) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = ("--remote-cache", f"http://builder:hunter2secret@127.0.0.1:{server.server_port}")
        builder.build(step="canary")
        runs = []
        for _ in range(2):
            builder.forget_outputs()
            runs.append(builder.attempt(*flags))
        server.shutdown()
    actions = [done.json["build"]["actions"] for done in runs]
    assert actions == [{"local": ACTIONS + DEPENDENCY}, {"remote cache hit": ACTIONS + DEPENDENCY}]

    runs += [builder.attempt(*flags, "--plan"), builder.attempt(*flags, "--patch", "/missing")]
    assert not any("hunter2secret" in done.stdout + done.stderr for done in runs)
    kept = [*builder.home.glob("logs/*"), *builder.home.glob("receipts/*")]
    kept += [*builder.work.glob("*"), *builder.work.glob("bazel/out/*")]
    contents = {path: path.read_bytes() for path in kept if path.is_file()}
    contents = {p: gzip.decompress(c) if p.suffix == ".gz" else c for p, c in contents.items()}
    assert [path for path, content in contents.items() if b"hunter2secret" in content] == []


def test_a_killed_build_leaves_nothing_and_resumes_and_a_new_compiler_rebuilds(builder, tmp_path):
    hold, reached, compiled = (tmp_path / name for name in ("hold", "reached", "compiled"))
    compiler = builder.compiler(
        tmp_path / "gcc",
        f"""case "$*" in *" -c tensorflow/"*)
          if [ -e {hold} ] && [ "$(cat {compiled} | wc -l)" -ge 2 ]; then
            touch {reached}; sleep 600
          fi
          echo "$*" >> {compiled}
        esac""",
    )
    flags = ("--compiler", compiler, "--jobs", "1")
    hold.touch()
    compiled.touch()
    for number in (signal.SIGINT, signal.SIGKILL):
        reached.unlink(missing_ok=True)
        with start_cli(*builder.arguments(*flags), env=builder.env) as running:
            wait_for(lambda: reached.exists() or running.poll() is not None)
            assert any("A-server.jar" in words for words in processes_in(builder.work))
            running.send_signal(number)
            running.communicate(timeout=120)
        assert running.returncode in (-number, 128 + number)
        wait_for(lambda: not any("A-server.jar" in w for w in processes_in(builder.work)), 10)
        if number != signal.SIGKILL:
            wait_for(lambda: not processes_in(builder.work), 10)

    hold.unlink()
    assert builder.build(*flags)["build"]["actions"]["local"] == ACTIONS - 2
    assert len(compiled.read_text().splitlines()) == COMPILES  # No file was compiled twice.

    compiler.write_text(f"{compiler.read_text()}# An upgrade: another compiler at the same path.")
    builder.build(*flags)
    assert len(compiled.read_text().splitlines()) == 2 * COMPILES


def test_a_cpu_beyond_this_one_ends_with_the_audit_and_a_missing_canary_is_no_fault(
    builder, tmp_path
):
    source = miniature_copy(tmp_path / "renamed")
    for name in ("third_party/boringssl/repository.bzl", "tensorflow/python/BUILD"):
        (source / name).write_text((source / name).read_text().replace('crypto"', 'renamed"'))
    arguments = miniature_build(builder.bazel, "", source, "bulldozer")  # Nothing since has XOP.
    done = run_cli(*arguments, "--json", env=builder.env)
    assert done.returncode == 0, done.stdout
    record = done.json
    assert record["build"]["canary"]["labels"] == []
    generic_library = COMPILES + DEPENDENCY + 1
    assert sum(record["build"]["actions"].values()) == ACTIONS + DEPENDENCY + generic_library
    assert record["steps"][-1]["name"] == "audit"
    assert record["python"] is None


def test_all_that_is_wrong_with_the_toolchain_comes_together(builder, tmp_path):
    source = miniature_copy(tmp_path / "newer")
    setup = source / "tensorflow/tools/pip_package/setup.py"
    setup.write_text(setup.read_text().replace("numpy >= 1.16.0", "numpy >= 1.20"))
    compiler = builder.compiler(
        tmp_path / "gcc", 'case "$*" in *-march*) echo "bad value for -march"; exit 1; esac'
    )
    arguments = miniature_build(builder.bazel, "compile", source)
    done = run_cli(*arguments, "--compiler", compiler, env=builder.env)
    assert done.returncode == 3
    assert "bad value for -march" in done.stderr
    assert "the lock has 1.18.5" in done.stderr


def test_a_configure_that_ignores_the_cpu_is_caught(builder, tmp_path):
    source = miniature_copy(tmp_path / "native")
    configure = source / "configure.py"
    configure.write_text(configure.read_text().replace('"CC_OPT_FLAGS"', '"RENAMED_FLAGS"'))
    done = run_cli(*miniature_build(builder.bazel, "compile", source), env=builder.env)
    assert done.returncode == 1
    assert "-march=westmere is missing" in done.stderr
    assert "-march=native was not asked for" in done.stderr


@pytest.mark.parametrize("bazel", ["old_bazel", "new_bazel"])
def test_a_dead_download_and_a_new_warning_stop_the_build_early(builder, tmp_path, request, bazel):
    """The old Bazel gets the file from a mirror. The new one gets it from the server, and has
    flags apart for the build's own tools, as on a Mac: a cure must reach both."""
    is_old = bazel == "old_bazel"
    source = miniature_copy(tmp_path / "source", highest="4.99.0")
    binary = builder.bazel if is_old else request.getfixturevalue(bazel)
    served, mirror = tmp_path / "served", tmp_path / "my mirror 镜像"
    served.mkdir()
    mirror.mkdir()
    code = f"int CRYPTO_one(void) {{ int unused_by_{bazel}; return 1; }}\n"

    def attempt(*flags):
        arguments = [*miniature_build(binary, "compile", source), "--mirror", mirror, "--json"]
        flags = [f"--bazel-flag={flag}" for flag in flags]
        record = run_cli(*arguments, *flags, env=builder.env).json
        return record, Path(record["log"]).read_text()

    def compiled():
        return {path.name for path in builder.work.glob("bazel/out/execroot/**/*.o")}

    builder.forget_outputs()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        request.addfinalizer(server.shutdown)
        url = f"http://127.0.0.1:{server.server_port}/crypto.c"
        publish_dependency(source, url, code)
        flags = () if is_old else ("--distinct_host_configuration", "--copt=-w")
        record, _ = attempt(*flags)
        assert record["step"] == "fetch"
        assert url in record["error"]
        assert "404" in record["error"]
        assert compiled() == set()

        ((mirror if is_old else served) / "crypto.c").write_text(code)
        record, _ = attempt(*flags)
        assert record["step"] == "canary"
        assert re.search(r"crypto.c:1:\d+: error: unused variable", record["error"])
        assert compiled() <= {"canary.pic.o", "crypto.pic.o"}

    record, log = attempt(*flags, "--copt=-w" if is_old else "--host_copt=-w")
    assert record["ok"], record["error"]
    assert "--nobuild" not in log
    assert "sum_op.pic.o" in compiled()
    # The dependency is not among them, with either set of flags.
    assert sum(record["build"]["actions"].values()) == ACTIONS + (0 if is_old else COMPILES + 1)

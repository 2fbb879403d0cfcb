import json
import os
import subprocess
import sys

import pytest

#: A network namespace of its own, which has not even a loopback that is up.
OFFLINE = ("unshare", "--map-root-user", "--net")


@pytest.mark.tensorflow
@pytest.mark.registry
@pytest.mark.needs("linux", "user-namespaces")
def test_a_bundle_installs_with_no_network_and_no_python_of_that_version(
    cli, shared, shared_python, tmp_path
):
    shared_python("3.7")
    machine = cli("doctor", "--json").json["machine"]
    machine["pythons"] = [p for p in machine["pythons"] if not p["version"].startswith("3.7.")]
    (tmp_path / "server.json").write_text(json.dumps(machine))
    flags = ("--machine", tmp_path / "server.json", "--tf", "2.4.1", "--python", "3.7")
    made = cli("bundle", *flags, "--output", tmp_path / "made", "--json")
    assert made.returncode == 0, made.stderr
    bundle = (tmp_path / "made").rename(tmp_path / "usb stick 数据")

    links = subprocess.run([*OFFLINE, "cat", "/proc/net/route"], capture_output=True, text=True)
    assert (links.returncode, links.stdout.splitlines()[1:]) == (0, [])
    own_python = min(
        (p for p in machine["pythons"] if not p["version"].startswith("3.8.")),
        key=lambda p: tuple(map(int, p["version"].split(".")[:2])),
    )
    server = {
        "TFRECIPES_HOME": tmp_path / "server",
        "TFRECIPES_PYTHON": own_python["path"],
        "PYENV_ROOT": tmp_path / "nowhere",
        "PATH": os.environ["PATH"].replace(f"{os.pathsep}{shared / 'pythons'}", ""),
        "UV_CACHE_DIR": None,
    }

    def install():
        return cli("--json", program=(*OFFLINE, "sh", bundle / "install"), env=server)

    (wheel,) = bundle.glob("files/six-*.whl")
    good = wheel.read_bytes()
    wheel.write_bytes(good[:-1])
    refused = install()
    assert refused.returncode == 1, refused.stderr
    assert f"{wheel} does not match its sha256" in refused.stderr

    wheel.write_bytes(good)
    done = install()
    assert (done.json["ok"], done.json["tensorflow"]) == (True, "2.4.1"), done.stderr
    assert list(bundle.glob("files/python-3.7.*"))


@pytest.mark.registry
@pytest.mark.needs("linux", "user-namespaces")
@pytest.mark.slow
def test_a_bundle_for_a_profile_does_not_count_on_the_profiles_python(
    cli, recipe, shared_python, tmp_path
):
    shared_python("3.12")
    recipe("bare", "Step('env', 'Make it', (Environment('3.12'),))")
    bundle = tmp_path / "bundle"
    made = cli("bundle", "bare", "--machine", "linux-cpu", "--output", bundle)
    assert made.returncode == 0, made.stderr
    assert list(bundle.glob("files/python-3.12.*"))
    served = bundle / "tool/wheels/pythons"
    assert served.read_text() == "3.9 3.10 3.11 3.12 3.13 3.14"

    def start():
        program = (*OFFLINE, "sh", bundle / "tool/run")
        return cli("--version", program=program, env={"TFRECIPES_PYTHON": sys.executable})

    served.write_text("3.98 3.99")
    assert (start().returncode, "3.98 3.99" in start().stderr) == (3, True)
    served.write_text("{}.{}".format(*sys.version_info))
    assert start().returncode == 0


def test_a_build_cannot_be_bundled(cli, tmp_path):
    done = cli("bundle", "build-m1", "--machine", "m1", "--output", tmp_path / "out")
    assert done.returncode == 2
    assert "cannot be bundled" in done.stderr


def test_cuda_10_for_windows_cannot_be_bundled(cli, tmp_path):
    machine = cli("doctor", "--machine", "windows-nvidia", "--json").json["machine"]
    machine["gpus"][0]["compute_capability"] = "7.5"
    (file := tmp_path / "machine.json").write_text(json.dumps(machine))
    done = cli("bundle", "--machine", file, "--tf", "2.3", "--output", tmp_path / "out")
    assert done.returncode == 2 and "CUDA cannot be bundled" in done.stderr


def test_a_folder_in_use_is_not_overwritten(cli, tmp_path):
    (tmp_path / "mine").touch()
    assert cli("bundle", "--machine", "linux-cpu", "--output", tmp_path).returncode == 2
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]


def test_a_bundle_for_another_platform_is_refused(cli, tmp_path):
    manifest = {"recipe": "install-cpu", "options": {}, "os": "macos", "arch": "ppc", "files": {}}
    (tmp_path / "bundle.json").write_text(json.dumps({"format": 1, **manifest}))
    assert cli("setup", "--bundle", tmp_path).returncode == 3
    assert cli("setup", "--bundle", tmp_path / "nothing").returncode == 2

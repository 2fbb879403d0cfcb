"""The Metal plugin's switch, and a stray plugin, as the commands report them."""

import subprocess
import sys

import pytest

from support.diagnose import pretend
from support.program import variables
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.variables import required


def plant(base, python):
    """A plugin where `pip install --user` would put it."""
    env = {"PYTHONUSERBASE": base}
    code = "import site; print(site.USER_SITE)"
    site = subprocess.check_output([python, "-c", code], env=variables(env), text=True).strip()
    plugin = base / site / "tensorflow-plugins" / "libmetal_plugin.dylib"
    plugin.parent.mkdir(parents=True)
    plugin.touch()
    return plugin, env


@pytest.mark.tensorflow
def test_fix_adds_the_switch(cli, tensorflow_copy):
    env = Prefix(tensorflow_copy("2.13.1", "3.8"))
    pretend(env, "tensorflow-metal", "1.0.1")
    done = cli("doctor", "--env", env.path, "--fix", "--json")
    assert (done.returncode, done.json["fixed"]) == (0, True), done.stdout
    assert [finding["kind"] for finding in done.json["mended"]] == ["metal-fusion-on"]
    assert required(env) == {"TURN_OFF_REMAPPER": "1"}


def test_doctor_names_a_stray_plugin_and_its_command_removes_it(cli, tmp_path):
    plugin, env = plant(tmp_path / "it's mine", sys.executable)

    def strays():
        findings = cli("doctor", "--json", env=env).json["findings"]
        return [finding for finding in findings if finding["kind"] == "stray-plugin"]

    (finding,) = strays()
    assert str(plugin.parent) in finding["cause"]
    subprocess.run(finding["fix"].partition(": ")[2], shell=True, check=True)
    assert strays() == []


def test_a_stray_plugin_is_named_before_the_smoke_test_fails(cli, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    plugin, env = plant(tmp_path / "base", tmp_path / "env/bin/python")
    done = cli("smoke", "--env", tmp_path / "env", env=env)
    assert done.stderr.index(f"rm -r {plugin.parent}") < done.stderr.index("error:")

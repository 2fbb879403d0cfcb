import json
from dataclasses import replace

import pytest

from tfrecipes.cli.machine_report import machine_report
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.machines.lookup import machine_json
from tfrecipes.model import Gpu
from tfrecipes.tables.profiles import PROFILES


@pytest.fixture
def report(tmp_path):
    def on(profile, **changes):
        file = tmp_path / "machine.json"
        file.write_text(json.dumps(machine_json(replace(PROFILES[profile], **changes))))
        return machine_report(str(file))

    return on


@pytest.mark.parametrize(
    ("profile", "changes", "kinds"),
    [
        ("m1", {}, []),
        ("linux-nvidia", {}, []),
        ("high-sierra-cuda", {}, []),
        ("m1-rosetta", {}, ["rosetta"]),
        ("m1-big-sur", {}, ["macos-too-old-for-metal"]),
        ("xeon-x5670", {}, ["no-avx"]),
        ("linux-cpu", {"gpus": (Gpu("nvidia", "a card"),)}, ["nvidia-driver-missing"]),
        ("linux-cpu", {"glibc": ""}, ["no-glibc"]),
        ("linux-cpu", {"process_arch": "32-bit"}, ["python-32-bit"]),
        ("linux-cpu", {"os": "freebsd"}, ["unsupported-platform"]),
        ("linux-cpu", {"memory_gb": 1, "disk_free_gb": 4}, ["low-memory", "low-disk"]),
        ("linux-arm64", {"glibc": "2.12"}, ["no-recipe"]),
    ],
)
def test_findings(report, profile, changes, kinds):
    data = report(profile, **changes).data
    assert [finding["kind"] for finding in data["findings"]] == kinds
    blocked = any(finding["severity"] == "error" for finding in data["findings"])
    assert (data["recommended"] is None) == blocked


def test_it_says_why_each_other_recipe_does_not_fit(report):
    result = report("xeon-x5670")
    recipes = {recipe["name"]: recipe for recipe in result.data["recipes"]}
    assert recipes.keys() == catalogue().recipes.keys()
    assert "AVX" in recipes["install-cpu"]["problems"][0]["cause"]
    assert recipes["build-old-cpu"]["fits"]
    text = "\n".join(result.text)
    assert all(word in text for word in (*recipes, "X5670", "48 GB", "3.9.5", "glibc 2.31"))


def test_a_build_is_recommended_when_no_install_fits(report):
    features = frozenset({"mmx", "sse", "sse2", "sse3", "ssse3"})
    result = report("xeon-x5670", cpu="core2", cpu_features=features)
    assert result.data["recommended"] == "build-old-cpu"


def test_this_machines_report_can_be_passed_back(cli, tmp_path):
    here = cli("doctor", "--json")
    assert here.returncode == 0, here.stderr
    assert here.json["machine"]["pythons"]
    (tmp_path / "here.json").write_text(here.stdout)
    assert cli("doctor", "--json", "--machine", str(tmp_path / "here.json")).json == here.json

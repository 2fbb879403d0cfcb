import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfrecipes.machines.lookup import machine_for, machine_json, parse_machine
from tfrecipes.model import BadInput
from tfrecipes.tables.profiles import PROFILES
from tfrecipes.tools.doctor.machine import check_machine, describe

NVIDIA = machine_json(PROFILES["linux-nvidia"])
REPORT = json.dumps({"format": 1, "machine": NVIDIA, "recommended": "install-cuda"}, indent=2)


def changed(**fields):
    return json.dumps({"machine": {**NVIDIA, **fields}})


@pytest.mark.parametrize("name", PROFILES)
def test_every_profile_survives_json(name):
    assert parse_machine(json.dumps(machine_json(PROFILES[name]))) == PROFILES[name]


def test_profile_names_ignore_letter_case():
    assert machine_for("M1_Rosetta") == PROFILES["m1-rosetta"]


@pytest.mark.parametrize(
    "content",
    [
        REPORT.encode("utf-8-sig"),
        REPORT.replace("\n", "\r\n").encode("utf-16"),
        f"[me@host ~]$ tfrecipes doctor --json\n{REPORT}\n[me@host ~]$ ".encode(),
        f"```json\n{REPORT}\n```".encode(),
        changed(os="Ｌinux", arch="AMD64", cpu="\x1b[1mSkylake\x1b[0m\0", future_field=1).encode(),
    ],
    ids=["bom", "powershell", "terminal", "markdown", "edited"],
)
def test_reports_as_people_save_them(tmp_path, content):
    path = tmp_path / "我的 machine's.json"
    path.write_bytes(content)
    assert machine_for(str(path)) == PROFILES["linux-nvidia"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (REPORT[:200], "is not JSON (line"),
        ("System  macOS 14", "is not JSON"),
        ("[1]", "needs an object at the top"),
        ("[" * 100_000, "nested too deeply"),
        ('{"ok": true}', "has no `machine`"),
        ('{"format": 2, "machine": {}}', "newer tfrecipes"),
        (changed(arch=None), "has no `machine.arch`"),
        (changed(cores="eight"), '"eight" for `machine.cores`, which must be a number'),
        (changed(cores=0), "`machine.cores`, which must be from 1"),
        (changed(memory_gb=float("nan")), "NaN for `machine.memory_gb`"),
        (changed(cpu_features="avx"), "`machine.cpu_features`, which must be a list"),
        (changed(os="macos", os_version="Sonoma"), "which must be a version"),
        (changed(os="macos", os_version=14.1), "which must be text"),
        (changed(gpus=[{"vendor": "nvidia"}]), "has no `machine.gpus[0].name`"),
        (" " * 2**21, "over the limit"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_file_is_refused_by_name_with_the_cause(tmp_path, content, cause):
    path = tmp_path / "machine.json"
    path.write_text(content)
    with pytest.raises(BadInput) as caught:
        machine_for(str(path))
    assert cause in str(caught.value)
    assert str(path) in str(caught.value)
    assert caught.value.problems[0].fix


def test_an_unknown_name_lists_the_profiles():
    with pytest.raises(BadInput, match="m9") as caught:
        machine_for("m9")
    assert "m1-big-sur" in caught.value.problems[0].fix


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["vendor", "name", "version", "path"]), inner)
    ),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.sampled_from(sorted(NVIDIA)), _JSON)
def test_any_value_in_any_field_is_refused_or_gives_a_usable_machine(field, value):
    try:
        machine = parse_machine(changed(**{field: value}))
    except BadInput as error:
        assert field in str(error)
    else:
        assert parse_machine(json.dumps(machine_json(machine))) == machine
        assert "\x1b" not in "".join(text for _, text in describe(machine))
        assert all(finding.fix for finding in check_machine(machine))

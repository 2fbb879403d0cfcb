"""The scripts that write the tables of releases and companions, on made-up releases."""

import zipfile
from datetime import date

import pytest
import tomli
from packaging.specifiers import SpecifierSet
from packaging.tags import parse_tag

from scripts import companions, gpu_builds, package_index, tables
from scripts.package_index import WheelFile
from support.program import ROOT
from tfrecipes.tables import name_table

DAY = date(2030, 1, 1)
LINUX, MAC = "cp312-cp312-manylinux_2_27_x86_64", "cp312-cp312-macosx_14_0_arm64"


def updated(today, tensorflow, cpu=()):
    def files(tags):
        return [WheelFile("", 1, DAY, parse_tag(tag)) for tag in tags]

    index = {
        "tensorflow": {"2.99.0": files(tensorflow)},
        "tensorflow-cpu": {"2.99.0": files(cpu)} if cpu else {},
    }
    text = tables.with_releases(tables.TABLE.read_text("utf-8"), index, today)
    assert tables.with_releases(text, index, today) == text
    return tomli.loads(text)


def test_a_new_release_gets_rows_only_where_its_wheels_differ():
    table = updated(DAY, [LINUX, MAC], [LINUX])
    assert table["release"][-1] == {"version": "2.99.0", "date": DAY, "pythons": "3.12"}
    own = {name: rows[0] for name, rows in table["wheels"].items() if "2.99.0" in rows[0].values()}
    assert own == {
        "linux-arm64": {"releases": "2.99.0"},
        "macos-arm64": {"releases": "2.99.0", "package": "tensorflow", "system": "14"},
        "windows-x86_64": {"releases": "2.99.0"},
    }


def test_a_release_waits_a_month_for_its_cpu_wheels():
    assert updated(DAY, [LINUX])["release"][-1]["version"] != "2.99.0"
    first = updated(DAY + tables.WAIT, [LINUX])["wheels"]["linux-x86_64"][0]
    assert first == {"releases": "2.99.0", "package": "tensorflow", "system": "2.27"}


def test_a_python_without_a_date_stops_the_update():
    tags = ["cp399-cp399-manylinux_2_27_x86_64"]
    with pytest.raises(SystemExit, match=r"Python 3\.99"):
        updated(DAY, tags, tags)


def test_an_import_check_outweighs_an_extra(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.whl", "w") as wheel:
        wheel.writestr("a-1.dist-info/METADATA", "Requires-Dist: tensorflow>=2.16; extra == 'tf'\n")
        wheel.writestr("tensorflow_hub/__init__.py", "required_tensorflow_version = '2.18'\n")
    monkeypatch.setattr(package_index, "open_wheel", lambda _: zipfile.ZipFile(tmp_path / "a.whl"))
    stated = companions.read_version("1", [WheelFile("", 1, DAY, parse_tag(LINUX))])
    assert str(stated.limits) == ">=2.18"


def test_compiled_operations_keep_a_loose_limit_within_one_minor():
    loose = companions.Stated("0.1.1", date(2021, 5, 1), SpecifierSet("~=2.5"))
    history = [companions.within_one_minor(loose)]
    assert companions.library_row("x", history, "2.5")["best"] == "0.1.1"
    assert companions.library_row("x", history, "2.6") == {"allowed": False}


def test_dates_end_a_version_that_states_only_a_minimum():
    history = [
        companions.Stated("1.0.0", date(2021, 1, 1), SpecifierSet(">=2.4")),
        companions.Stated("2.0.0", date(2023, 12, 1), SpecifierSet(">=2.15")),
    ]
    rows = [companions.library_row("x", history, each) for each in ("2.3", "2.9", "2.16")]
    assert rows == [
        {"allowed": False},
        {"allowed": ">=1.0.0,<2.0", "best": "1.0.0", "prefer": "<2.0", "inferred": True},
        {"allowed": ">=2.0.0", "best": "2.0.0", "inferred": True},
    ]


@pytest.mark.parametrize(
    "path", [tables.TABLE, companions.TABLE, gpu_builds.TABLE, name_table.PATH]
)
def test_each_script_writes_to_a_shipped_table(path):
    assert path.resolve().parent == ROOT / "src" / "tfrecipes" / "tables"
    assert path.is_file()

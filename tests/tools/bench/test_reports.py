"""The table, the JSON and the page say the same, and users' text stays text."""

from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest

from support.speed import survey
from tfrecipes.machines.lookup import machine_for
from tfrecipes.tools.bench import reports
from tfrecipes.tools.bench.results import Row, SpeedReport, Table, fastest
from tfrecipes.tools.bench.settings import Workload

MACHINE = machine_for("linux-cpu")


class Page(HTMLParser):
    def __init__(self, report, machine=MACHINE):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(reports.render(report, machine))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def styles(self, kind):
        return [attrs["style"] for _, attrs in self.tags if attrs.get("class") == kind]


def pair(name="a", second=(9, 10, 10, 10, 10, 11)):
    first = Row(name, name, survey(flops=1e9), samples=[16, 20, 20, 20, 20, 25], ceiling_gflops=200)
    return [first, replace(first, label="b", samples=list(second), reference=first)]


def test_a_real_lead_is_shown_everywhere():
    report = SpeedReport("bench", Workload("cnn"), pair())
    cells = dict(zip(report.table().headings, report.table().rows[1]))
    assert (cells["ms/step"], cells["Interval"]) == ("10.0", "9.00–11.0 (97%)")
    assert (cells["GFLOP/s"], cells["Of ceiling"]) == ("100", "50% of 200")
    assert cells["Comparison"].startswith("2.00× faster")
    result = report.as_json()["results"][1]
    assert (result["ms_per_step"], result["interval"]) == (10, [9, 11])
    assert result["speedup"] == pytest.approx((16 / 9 * 2**4 * 25 / 11) ** (1 / 6))
    assert fastest(report.rows)[1].startswith("Fastest: b")
    shown = Page(report)
    assert (shown.styles("bar"), shown.styles("bar best")) == (["width:80.00%"], ["width:40.00%"])
    assert shown.styles("interval")[1] == "left:36.00%;width:8.00%"
    assert "other hardware" in shown.text and MACHINE.cpu_brand in shown.text


def test_a_lead_within_the_noise_is_not_picked_out():
    report = SpeedReport("bench", Workload("matmul"), pair(second=(15, 18, 19, 19, 22, 26)))
    assert fastest(report.rows)[1].endswith("no measurable difference.")
    assert not Page(report).styles("bar best")


def test_names_and_paths_stay_text_and_nothing_is_fetched():
    name = '"><img src=x onerror=alert(1)>&amp;模型'
    report = SpeedReport(
        "tune", Workload("", Path(f"{name}.py")), pair(name), [name], {name: [name]}
    )
    report.details = [Table(name, (name,), [(name,)])]
    shown = Page(report, replace(MACHINE, cpu_brand=name))
    assert shown.text.count(name) == 11
    assert not {tag for tag, _ in shown.tags} & {"img", "script", "link", "a"}
    assert "url(" not in shown.text

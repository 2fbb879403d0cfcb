"""What the tables of releases and companions answer."""

from datetime import date

import pytest
from packaging.specifiers import SpecifierSet

from tfrecipes.model import minor
from tfrecipes.system.home import shipped_content
from tfrecipes.tables import companions, releases

LAST = releases.versions()[-1]


@pytest.mark.parametrize(
    ("version", "first"),
    [
        ("1.4.0", ("1.13.2", "1.13.1", "1.14.0")),
        ("1.15.1", ("1.15.2", "1.15.0", "1.15.3")),
        ("2.0.0rc1", ("2.0.0", "2.0.1")),
        ("2.10.0", ("2.10.0", "2.10.1", "2.11.1", "2.11.0", "2.9.3")),
        ("3.0", (LAST,)),
    ],
)
def test_the_nearest_releases_come_first(version, first):
    assert releases.nearest(version)[: len(first)] == first
    assert sorted(releases.nearest(version)) == sorted(releases.versions())


def test_a_release_of_the_same_major_is_nearer_than_any_other():
    assert [version[0] for version in releases.nearest("2.0.0")[-9:]] == ["2", *"1" * 8]
    assert releases.nearest("1.15.5")[8] == "2.0.4"


def test_dates():
    assert releases.released("1.13") == releases.released("1.13.1") == date(2019, 2, 26)
    assert releases.released("2.0.0") < releases.released("1.15.0")
    days = [releases.python_released(python) for python in releases.all_pythons()]
    assert days == sorted(set(days)) and days[0] == date(2018, 6, 27)


def test_a_newer_release_has_the_facts_of_the_last():
    assert releases.is_newer("2.99") and releases.is_newer("2.99.1")
    assert not any(map(releases.is_newer, (LAST, minor(LAST), "2.4.9", "", "latest")))
    named = frozenset({"numpy<2"})
    assert releases.pythons("2.99.1") == releases.pythons(LAST) != ()
    assert releases.preferences("2.99.1", named) == releases.preferences(LAST, named) != ()


@pytest.mark.parametrize(
    ("name", "release", "best", "wrong"),
    [
        ("tensorflow-text", "2.8.4", "2.8.2", "2.9.0"),
        ("tensorflow-addons", "2.4.1", "0.12.1", "0.15.0"),
        ("tensorflow-probability", "1.15", "0.8.0", "0.9.0"),
        ("tensorflow-probability", "2.16.2", "0.24.0", "0.23.0"),
        ("tensorflow-io", "2.11.0", "0.31.0", "0.32.0"),
        ("tensorflow-hub", "2.17", "0.16.1", "0.15.0"),
        ("tensorflow-datasets", "1.15.5", "1.3.2", "4.0.0"),
        ("tf-models-official", "2.10", "2.10.1", "2.11.0"),
        ("tf-keras", "2.18.1", "2.18.0", "2.19.0"),
        ("tensorflow-estimator", "2.6.0", "2.6.0", "2.7.0"),
    ],
)
def test_known_pairs(name, release, best, wrong):
    assert companions.best(name, release) == best
    assert minor(release) in companions.releases_for(name, best)
    assert minor(release) not in companions.releases_for(name, wrong)


def test_none_is_told_apart_from_unknown():
    assert companions.allowed("tensorflow-addons", "2.16.1") is None
    assert companions.allowed("tensorflow-addons", "2.99.0") == ""
    assert companions.allowed("numpy", "2.4.1") == companions.best("numpy", "2.4.1") == ""
    assert companions.releases_for("tensorflow-text", "not a version") == ()
    assert companions.is_inferred("tensorflow-hub", "2.4")
    assert not companions.is_inferred("tensorflow-text", "2.4")


@pytest.mark.parametrize("name", companions.NAMES)
def test_the_best_version_is_allowed_and_preferred(name):
    rows = [release for release in releases.minors() if companions.allowed(name, release)]
    assert rows
    for release in rows:
        both = f"{companions.allowed(name, release)},{companions.preferred(name, release)}"
        assert SpecifierSet(both).contains(companions.best(name, release))


def test_no_shipped_lock_holds_a_defective_version():
    locks = sorted(shipped_content().glob("constraints/*/tf*.txt"))
    assert len(locks) > 50
    for lock in locks:
        words = lock.read_text().replace("==", " ").split()
        pins = dict(zip(words, words[1:]))
        assert releases.installed_defects(pins) == [], lock
    assert releases.installed_defects({"tensorflow-cpu": "2.22.0", "keras": "3.16.0"})


@pytest.mark.parametrize(("keras", "guarded"), [("3.15.1", True), ("3.16.0", False)])
def test_a_later_pip_install_cannot_bring_a_defect_in(keras, guarded):
    guards = releases.guards({"tensorflow": "2.22.0", "keras": keras})
    assert ("keras!=3.16.0" in [bound.text for bound in guards]) == guarded

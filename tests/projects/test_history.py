"""The date of a project, from real repositories and from file times."""

import os
import shutil
import subprocess
from datetime import date, datetime, timezone

import pytest

from tfrecipes.projects.history import dated


def git(folder, *words, **variables):
    env = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull, **variables}
    subprocess.run(["git", *words], cwd=folder, env=env, check=True, capture_output=True)


def commit(folder, name, year, author="author"):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(f"# {year}")
    git(folder, "add", name)
    who = ("-c", f"user.name={author}", "-c", "user.email=author@example.org")
    git(folder, *who, "commit", "-m", name, GIT_AUTHOR_DATE=f"{year}-06-01T12:00:00Z")


@pytest.fixture
def repository(tmp_path):
    git(tmp_path, "init")
    commit(tmp_path, "part/train.py", 2018)
    commit(tmp_path, "requirements.txt", 2019)
    commit(tmp_path, "requirements.txt", 2022, "dependabot[bot]")
    commit(tmp_path, "README.md", 2025)
    return tmp_path


def test_only_people_and_code_count(repository):
    assert dated(repository, [], []).day == date(2019, 6, 1)
    assert dated(repository / "part", [], []).day == date(2018, 6, 1)
    (repository / "untracked").mkdir()
    (repository / "untracked" / "a.py").touch()
    assert dated(repository / "untracked", ["a.py"], []) is None


def test_git_runs_and_writes_nothing(repository):
    git(repository, "config", "core.fsmonitor", "touch ran")
    os.utime(repository / "requirements.txt", (1e9, 1e9))
    before = {path: path.stat().st_mtime_ns for path in repository.rglob("*")}
    assert dated(repository, [], [])
    assert {path: path.stat().st_mtime_ns for path in repository.rglob("*")} == before


def test_a_shallow_clone_says_so(repository):
    git(repository, "clone", "--depth=1", repository.as_uri(), "clone")
    assert "shallow" in dated(repository / "clone", [], []).source


@pytest.mark.parametrize(
    ("day", "trusted"),
    [((2019, 3, 4), True), ((1980, 1, 1), False), ((2020, 2, 2), False), ((2200, 1, 1), False)],
)
def test_file_times(tmp_path, day, trusted):
    (tmp_path / "a.py").touch()
    assert dated(tmp_path, ["a.py"], []) is None
    seconds = datetime(*day, tzinfo=timezone.utc).timestamp()
    os.utime(tmp_path / "a.py", (seconds, seconds))
    found = dated(tmp_path, ["a.py"], [])
    assert (found and found.day) == (date(*day) if trusted else None)


@pytest.mark.needs("linux")
def test_another_users_clone_is_dated_without_its_settings(
    repository, tmp_path_factory, monkeypatch
):
    # git reads this file only if it reads the repository's settings, and then it fails.
    (repository / ".git" / "broken").write_text("[[[")
    git(repository, "config", "include.path", "broken")
    wrapper = tmp_path_factory.mktemp("bin") / "git"
    wrapper.write_text(
        f'#!/bin/sh\nGIT_TEST_ASSUME_DIFFERENT_OWNER=1 exec {shutil.which("git")} "$@"\n'
    )
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{wrapper.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(wrapper.parent))
    problems = []
    assert dated(repository, [], problems).day == date(2019, 6, 1)
    assert dated(repository / "part", [], problems).day == date(2018, 6, 1)
    assert not problems


def test_any_other_failure_of_git_is_reported(repository):
    (repository / ".git" / "index").write_text("damaged")
    problems = []
    assert dated(repository, [], problems) is None
    assert "index" in problems[0].cause and "--date" in problems[0].fix

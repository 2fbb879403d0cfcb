"""The checker of sample projects, and the script that checks the table of import names."""

import io
import os
import shutil
import tarfile
import threading
from datetime import date

import pytest

from checks.projects.__main__ import count_failures
from checks.projects.samples import Sample, path_without, wrong_verdict
from checks.projects.trial import DATA, Failed, read_table
from scripts import import_names


def test_each_sample_has_its_entry_and_the_files_that_it_names():
    samples = read_table("samples.toml", Sample)
    assert set(samples) == {folder.name for folder in (DATA / "samples").iterdir()}
    for name, sample in samples.items():
        for path in (sample.proof, *sample.side):
            assert (DATA / "samples" / name / path).is_file()


def test_two_jobs_run_at_once():
    both = threading.Barrier(2, timeout=10)

    def revive(passes, trial):
        both.wait()
        if not passes:
            raise Failed("It broke.")
        return ""

    assert count_failures("samples", {"a": True, "b": False}, revive, keep=False, jobs=2) == 1


def test_a_verdict_is_compared_with_the_right_one():
    sample = Sample("", date(2020, 1, 1), unproven=True, notes=(("train.py", "iteritems"),))
    files = [{"path": "train.py", "role": "main", "ready": False}]
    right = {"files": files, "proven": False, "notes": ["train.py:7 calls iteritems."]}
    wrong = {"files": files, "proven": True, "notes": ["train.py", "iteritems"]}
    assert list(wrong_verdict(sample, {"notes": [], "project": right})) == []
    assert list(wrong_verdict(sample, {"notes": [], "project": wrong})) == [
        "it should not count as proven",
        "no note names train.py and iteritems",
    ]


@pytest.mark.skipif(os.name == "nt", reason="The samples run on POSIX systems.")
def test_only_the_one_program_is_hidden(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for name in ("ffmpeg", "git"):
        (tmp_path / "bin" / name).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    path = path_without("ffmpeg", tmp_path / "links")
    assert shutil.which("git", path=path)
    assert not shutil.which("ffmpeg", path=path)


def test_only_the_code_of_a_source_archive_gives_modules():
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for path in ("a-1/src/rl/core.py", "a-1/keras_rl.egg-info/PKG-INFO"):
            tar.addfile(tarfile.TarInfo(path))
    files = import_names.source_list(archive.getvalue())
    assert import_names.has_module(files, "rl")
    assert not import_names.has_module(files, "keras_rl")

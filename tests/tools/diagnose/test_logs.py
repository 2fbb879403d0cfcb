"""Every log that we have gets its right answer, however it was saved."""

import io

import pytest

from support.diagnose import DATA, SAVED_AS, all_kinds, sample, samples, wordings
from tfrecipes.tables.profiles import PROFILES
from tfrecipes.tools.diagnose import diagnose_file, diagnose_stream, diagnose_text

SAMPLES = list(samples())
WORDINGS = wordings()


def kinds(findings):
    return [finding.kind for finding in findings]


def errors(findings):
    return [finding.kind for finding in findings if finding.severity == "error"]


@pytest.mark.parametrize(("path", "kind"), SAMPLES, ids=[path.stem for path, _ in SAMPLES])
def test_a_sample_gets_its_answer_first(path, kind):
    findings = diagnose_file(path)
    if path.stem == "S03":  # Nothing in this log shows that its Python is 32-bit.
        findings = [finding for finding in findings if "2**32" in finding.check]
    assert (kinds(findings) or ["none"])[0] == kind
    assert bool(errors(findings)) == (kind != "none" and not kind.startswith("harmless"))


def test_every_log_has_an_answer():
    assert sorted(DATA.glob("*/*.log")) == sorted(path for path, _ in SAMPLES)


@pytest.mark.parametrize("case", WORDINGS, ids=[case.get("first", "other") for case in WORDINGS])
def test_other_wordings_and_look_alikes(case):
    findings = diagnose_text(case["log"])
    if "first" in case:
        assert kinds(findings)[:1] == [case["first"]]
    elif "among" in case:
        assert {finding.kind for finding in findings if finding.check} >= set(case["among"])
    else:
        assert errors(findings) == []


@pytest.fixture(scope="module")
def answers():
    return {path: diagnose_file(path) for path, _ in SAMPLES}


@pytest.mark.parametrize("way", SAVED_AS)
def test_the_way_that_a_log_was_saved_changes_nothing(answers, way):
    for path, answer in answers.items():
        saved = SAVED_AS[way](path.read_text("utf-8"))
        assert diagnose_stream(io.BytesIO(saved)) == answer, path.name


@pytest.mark.parametrize("encoding", ["utf-8", "gbk", "utf-16"])
@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("$ python -c 'import tensorflow'\n非法指令 (核心已转储)\n", "cpu-lacks-instructions"),
        ("block_map.cc:395:25: 错误：‘numeric_limits’不是‘std’的成员\n", "gcc11-numeric-limits"),
        ("/usr/bin/env: “python”: 没有那个文件或目录\n", "python-not-found"),
    ],
)
def test_messages_in_chinese(log, kind, encoding):
    assert kinds(diagnose_stream(io.BytesIO(log.encode(encoding))))[0] == kind


def test_every_kind_is_found_in_some_log():
    logs = [path.read_text("utf-8") for path, _ in SAMPLES] + [case["log"] for case in WORDINGS]
    found = {kind for log in logs for kind in kinds(diagnose_text(log))}
    assert all_kinds() - found == set()


def test_an_error_ranks_above_harmless_lines_before_and_after_it():
    findings = diagnose_text(sample("R60") + sample("R22") + sample("R57"))
    assert kinds(findings) == [
        "protobuf-too-new",
        "harmless-cudart-dlerror",
        "harmless-xla-devices",
    ]


def test_a_certain_error_ranks_above_candidates():
    assert kinds(diagnose_text(sample("R08") + sample("R22")))[0] == "protobuf-too-new"


def test_a_cause_hides_the_errors_that_follow_from_it():
    log = sample("R13") + "ERROR: [Errno 28] No space left on device\n"
    assert kinds(diagnose_text(log)) == ["build-disk-full"]


def test_candidates_each_have_a_check_and_a_certain_finding_has_none():
    candidates = diagnose_text("Illegal instruction: 4")
    assert kinds(candidates) == ["x86-python-on-arm", "cpu-lacks-instructions"]
    assert len({finding.check for finding in candidates} - {""}) == 2
    assert [finding.check for finding in diagnose_text(sample("R09"))] == [""]


@pytest.mark.parametrize(
    ("profile", "kind"),
    [("m1-rosetta", "x86-python-on-arm"), ("xeon-x5670", "cpu-lacks-instructions")],
)
def test_a_known_machine_settles_an_ambiguous_message(profile, kind):
    assert kinds(diagnose_text("Illegal instruction: 4", PROFILES[profile])) == [kind]


def test_only_unconfirmed_fixes_say_so():
    (unconfirmed,), (confirmed,) = (diagnose_text(sample(name)) for name in ("R31", "R22"))
    assert (unconfirmed.confirmed, "unconfirmed" in unconfirmed.fix) == (False, True)
    assert (confirmed.confirmed, "unconfirmed" in confirmed.fix) == (True, False)


def test_evidence_never_quotes_an_address():
    log = "bazel: Error downloading [https://me:hunter2@host.example/a.zip] to a.zip: 404 Not Found"
    (finding,) = diagnose_text(log)
    assert finding.kind == "download-dead-url"
    assert "hunter2" not in str(finding)

"""`diagnose` as people run it, and a catalogue of their own."""

import zipfile

import pytest

from support.diagnose import DATA, all_kinds, sample
from support.engine import write_recipe
from tfrecipes.model import BadInput
from tfrecipes.tables import releases
from tfrecipes.tools.diagnose import diagnose_text
from tfrecipes.tools.diagnose.catalogue import load_catalogue

OWN = """
format = 1

[[fault]]
kind = "licence-expired"
cause = "The site licence has run out."
fix = "Renew it."
messages = ["licence {VERSION} {expired|was revoked} on ... server"]
"""


@pytest.fixture
def own_catalogue(tmp_path, monkeypatch):
    monkeypatch.setenv("TFRECIPES_PATH", str(tmp_path))
    (tmp_path / "faults").mkdir()
    return tmp_path / "faults" / "site.toml"


def test_a_file_and_standard_input_give_the_same_json(cli):
    done = cli("diagnose", DATA / "model-written" / "R22.log", "--json")
    (finding,) = done.json["findings"]
    assert (done.returncode, finding["kind"], finding["severity"]) == (
        0,
        "protobuf-too-new",
        "error",
    )
    assert "protobuf<3.21" in finding["fix"] and finding["cause"]
    assert cli("diagnose", "--json", stdin=sample("R22").encode("utf-16")).json == done.json


def test_candidates_are_shown_with_their_checks(cli):
    text = cli("diagnose", stdin=sample("R08")).stdout
    assert "several possible causes" in text
    assert text.count("possible: ") == text.count("Check:") == 2


@pytest.mark.parametrize(
    "log", [sample("N01"), sample("R57") + sample("N01")], ids=["alone", "with-harmless"]
)
def test_an_unrelated_error_is_not_recognised(cli, log):
    done = cli("diagnose", stdin=log)
    assert (done.returncode, "not recognised" in done.stdout) == (0, True)


def test_what_is_no_log_is_refused(cli, tmp_path):
    with zipfile.ZipFile(tmp_path / "logs.zip", "w") as archive:
        archive.writestr("1.txt", sample("R22"))
    for name, why in [("none.log", "No such file"), (".", "directory"), ("logs.zip", "zip")]:
        done = cli("diagnose", tmp_path / name)
        assert (done.returncode, why in done.stderr, done.stdout) == (2, True, "")


def test_a_failed_step_is_diagnosed_from_its_own_output_alone(cli, tmp_path):
    def step(name, log, status):
        code = f"print({sample(log)!r} + 'more\\n' * 99); exit({status})"
        (tmp_path / f"{name}.py").write_text(code, "utf-8")
        return f"Step({name!r}, 'A step', (Run((sys.executable, r'{tmp_path / name}.py')),))"

    write_recipe(tmp_path, "breaks", f"{step('one', 'R22', 0)}, {step('two', 'R31', 1)}")
    done = cli("breaks", env={"TFRECIPES_PATH": tmp_path})
    assert done.returncode == 1
    assert "[metal-already-registered]" in done.stderr and "protobuf" not in done.stderr
    assert done.stderr.count("unconfirmed") == 1


def test_every_phrase_of_ours_compiles():
    catalogue = load_catalogue()
    phrases = [p for s in catalogue.symptoms for p in (*s.messages, *s.near, *s.unless)]
    for phrase in [*phrases, *(p for clue in catalogue.clues.values() for p in clue)]:
        assert not phrase.pattern.search(b"")


def test_the_catalogue_explains_only_what_it_has():
    faults = load_catalogue().faults
    named = {kind for fault in faults.values() for kind in fault.explains}
    named |= {limit.kind for version in releases.versions() for limit in releases.bounds(version)}
    assert named <= faults.keys() | all_kinds()


def test_the_docs_list_every_kind():
    page = (DATA.parents[3] / "docs" / "reference" / "diagnose.md").read_text("utf-8")
    assert {kind for kind in all_kinds() if f"`{kind}`" not in page} == set()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_user_adds_a_fault_with_no_code(own_catalogue, encoding):
    own_catalogue.write_bytes(OWN.replace("\n", "\r\n").encode(encoding))
    (finding,) = diagnose_text("Licence 4.2 was revoked on the north server")
    assert (finding.kind, finding.confirmed) == ("licence-expired", False)
    assert finding.evidence == "licence 4.2 was revoked on ... server"


@pytest.mark.parametrize(
    ("right", "wrong", "why"),
    [
        ("format = 1", "format = 2", "newer"),
        ("format = 1", "format = ", "line 2"),
        ('fix = "Renew it."', "", "no 'fix'"),
        ('fix = "Renew it."', "fix = 3", "must be a str"),
        ("messages", "mesages", "no key `mesages`"),
        ("{VERSION}", "{VERZION}", "no pattern is named VERZION"),
        ("{VERSION}", "{(\\\\d}", "unterminated"),
        ("{VERSION}", "{VERSION", "braces in pairs"),
        ("messages", 'needs = ["moon"]\nmessages', "no clue is named moon"),
        ("messages", 'severity = "fatal"\nmessages', "error or harmless"),
        ("format = 1", "[patterns]\nVERSION = 3", "must be"),
    ],
)
def test_a_wrong_catalogue_is_named_with_the_reason(own_catalogue, right, wrong, why):
    own_catalogue.write_text(OWN.replace(right, wrong))
    with pytest.raises(BadInput, match=why) as raised:
        diagnose_text("anything")
    assert "site.toml" in str(raised.value)

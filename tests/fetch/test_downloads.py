"""Downloads, against loopback servers that cut, stall and lie."""

import base64
import gzip
import random
import shutil
import subprocess
import sys
import time
from functools import partial

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.fetch import Notes, serving, sha256
from tfrecipes.fetch import downloads
from tfrecipes.fetch.network import Patience
from tfrecipes.model import BadInput, StepFailed
from tfrecipes.system.work_context import WorkContext

DATA = random.Random(0).randbytes(300_000)
HASH = sha256(DATA)
fetch = partial(downloads.fetch, patience=Patience(stall_seconds=10, attempts=3, pause_seconds=0))


@pytest.fixture
def server():
    with serving() as running:
        running.files["/a.tar.gz"] = DATA
        yield running


@pytest.fixture
def url(server):
    return f"{server.url}/a.tar.gz"


def refusal(*args, **flags):
    with pytest.raises(StepFailed) as caught:
        fetch(*args, **flags)
    (problem,) = caught.value.problems
    return f"{problem.cause} {problem.fix}"


def start_fetch(url):
    code = "import sys; from tfrecipes.fetch.downloads import fetch; print(fetch(*sys.argv[1:]))"
    return subprocess.Popen([sys.executable, "-c", code, url, HASH], stdout=subprocess.PIPE)


def test_a_file_is_fetched_once_and_kept_under_its_hash_and_name(server, url):
    path = fetch(url, HASH)
    assert (path.read_bytes(), path.name, path.parent.name) == (DATA, "a.tar.gz", HASH)
    assert fetch(url, f" SHA256:{HASH.upper()}\n") == path
    assert len(server.requests) == 1


def test_a_damaged_cached_file_is_fetched_again(url):
    fetch(url, HASH).write_bytes(DATA[::-1])
    assert fetch(url, HASH).read_bytes() == DATA


def test_a_wrong_checksum_names_both_and_keeps_nothing(url, home):
    message = refusal(url, "0" * 64)
    assert HASH in message and "0" * 64 in message
    assert not [path for path in (home / "cache/downloads").rglob("*") if path.is_file()]


@pytest.mark.parametrize("checksum", ["abc", "g" * 64, "../" * 21 + "a"])
def test_a_malformed_checksum_is_bad_input(server, url, checksum):
    with pytest.raises(BadInput, match="not a sha256"):
        fetch(url, checksum)
    assert not server.requests


def test_a_missing_file_is_refused_without_retries(server):
    assert "answered 404" in refusal(f"{server.url}/gone", HASH)
    assert len(server.requests) == 1


def test_a_dead_server_is_named_with_the_way_round_it():
    with serving() as gone:
        url = f"{gone.url}/a"
    message = refusal(url, HASH)
    assert f"{url} cannot be reached" in message and "--mirror" in message


def test_a_busy_server_is_asked_again_but_not_for_ever(server, url):
    server.faults = [{"status": 503}] * 5
    assert "503" in refusal(url, HASH)
    assert fetch(url, HASH).read_bytes() == DATA
    assert len(server.requests) == 6


@pytest.mark.parametrize("checksum", [HASH, ""])
def test_cuts_are_resumed_for_as_long_as_each_attempt_gets_further(server, url, checksum):
    server.faults = [{"cut": 10_000}] * 5
    assert fetch(url, checksum).read_bytes() == DATA
    assert server.ranges == [None, *(f"bytes={n}0000-" for n in range(1, 6))]


def test_a_stall_times_out_and_is_resumed(server, url):
    server.faults = [{"stall": 5000}]
    assert fetch(url, HASH, patience=Patience(1, 3, 0)).read_bytes() == DATA
    assert server.ranges[-1] == "bytes=5000-"


def test_a_server_that_only_stalls_is_given_up_on(server, url):
    server.faults = [{"stall": 0}] * 2
    assert "sent nothing for 0.2 s" in refusal(url, HASH, patience=Patience(0.2, 2, 0))


def test_a_server_that_drips_is_not_resumed_for_ever(server, url):
    server.faults = [{"drip": "body"}] * 3
    assert "sent less than 4096 bytes" in refusal(url, HASH, patience=Patience(0.3, 2, 0))
    assert len(server.requests) == 2


def test_a_slow_steady_download_may_take_longer_than_any_limit(server, url):
    server.faults = [{"piece": 4000}]  # 75 pieces, with 20 ms after each.
    assert fetch(url, HASH, patience=Patience(1, 1, 0)).read_bytes() == DATA


def test_a_download_resumes_behind_a_redirect(server, url):
    server.files["/moved"] = DATA
    moved = {"status": 308, "location": "/moved"}
    server.faults = [moved, {"cut": 10_000}, moved]
    assert fetch(url, HASH).read_bytes() == DATA
    assert server.ranges == [None, None, "bytes=10000-", "bytes=10000-"]


def test_a_chunked_reply_shows_where_it_ends(server, url):
    body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(DATA), DATA)
    chunked = {"body": body, "headers": {"Transfer-Encoding": "chunked"}, "length": False}
    server.faults = [{**chunked, "cut": 10_000}, {**chunked, "ranges": False}]
    assert fetch(url, "").read_bytes() == DATA
    assert len(server.requests) == 2


def test_an_archive_that_is_called_gzip_encoded_is_kept_as_it_is(server, url):
    packed = gzip.compress(DATA)
    server.faults = [{"body": packed, "headers": {"Content-Encoding": "gzip"}}]
    assert fetch(url, sha256(packed)).read_bytes() == packed


def test_a_server_that_cannot_resume_and_always_cuts_is_given_up_on(server, url):
    server.faults = [{"cut": 1000, "ranges": False}] * 3
    assert "stopped after 1000 of 300000 bytes" in refusal(url, HASH)


def test_a_killed_run_is_resumed_by_the_next(server, url, home):
    server.faults = [{"stall": 200_000}]
    with start_fetch(url) as child:
        deadline = time.monotonic() + 60
        while not any(path.stat().st_size for path in home.glob("cache/downloads/partial/*")):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        child.kill()
    assert fetch(url, HASH).read_bytes() == DATA
    assert server.ranges[-1] is not None


@pytest.mark.parametrize("left", [b"junk", DATA, DATA + b"more"], ids=["junk", "whole", "long"])
def test_any_partial_file_ends_in_the_right_one(url, home, left):
    (home / "cache/downloads/partial").mkdir(parents=True)
    (home / f"cache/downloads/partial/{HASH}.part").write_bytes(left)
    assert fetch(url, HASH).read_bytes() == DATA


def test_two_runs_at_once_download_once(server, url):
    children = [start_fetch(url), start_fetch(url)]
    first, second = (child.communicate()[0] for child in children)
    assert first == second == f"{fetch(url, HASH)}\n".encode()
    assert len(server.requests) == 1


@pytest.mark.parametrize("length", [True, False])
def test_a_file_over_the_limit_is_refused_whether_or_not_it_says_so(server, url, home, length):
    server.faults = [{"body": bytes((1 << 20) + 1), "length": length}]
    assert "over the limit of 1 MB" in refusal(url, HASH, max_mb=1)
    assert not list(home.glob("cache/downloads/partial/*"))


def test_a_mirror_is_asked_first_by_file_name(server, url, monkeypatch):
    server.files["/m/a.tar.gz"] = DATA
    monkeypatch.setenv("TFRECIPES_MIRROR", f"{server.url}/m/?token=t")
    fetch(url, HASH)
    assert [path for path, _ in server.requests] == ["/m/a.tar.gz?token=t"]


@pytest.mark.parametrize("spell", [str, lambda path: path.as_uri()], ids=["path", "uri"])
def test_a_folder_serves_with_no_network(server, tmp_path, spell):
    folder = tmp_path / "it's 镜像"
    folder.mkdir()
    (folder / "a b.zip").write_bytes(DATA)
    assert (
        fetch(f"{server.url}/a%20b.zip", HASH, ctx=WorkContext(mirror=spell(folder))).read_bytes()
        == DATA
    )
    assert not server.requests and (folder / "a b.zip").exists()


def test_a_mirrors_wrong_file_is_passed_over_aloud(url, tmp_path):
    (tmp_path / "a.tar.gz").write_bytes(b"another project's")
    reporter = Notes()
    assert fetch(url, HASH, ctx=WorkContext(reporter, mirror=str(tmp_path))).read_bytes() == DATA
    assert "wrong checksum" in reporter.notes[0]


@pytest.mark.parametrize("mirror", ["/no/such/folder", "ftp://127.0.0.1/m", "http://", "http://[x"])
def test_a_mirror_that_cannot_be_one_is_bad_input(url, mirror):
    with pytest.raises(BadInput):
        fetch(url, HASH, ctx=WorkContext(mirror=mirror))


def test_a_first_checksum_is_announced_and_outlives_the_cache(server, url, home):
    reporter = Notes()
    fetch(url, "", ctx=WorkContext(reporter))
    fetch(url, "", ctx=WorkContext(reporter))
    assert len(reporter.notes) == 1 and HASH in reporter.notes[0]
    shutil.rmtree(home / "cache")
    server.files["/a.tar.gz"] = b"changed"
    (record,) = home.glob("checksums/*.json")
    assert f"delete {record}" in refusal(url, "")
    record.write_text("{")
    assert "damaged" in refusal(url, "")
    record.unlink()
    assert fetch(url, "").read_bytes() == b"changed"


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"cut": 1000, "length": False}, "two downloads from it differ"),
        ({"body": b"<html>Log in", "type": "text/html"}, "web page"),
        ({"body": b""}, "is empty"),
    ],
)
def test_a_doubtful_first_download_is_not_recorded(server, url, fault, words):
    server.faults = [fault]
    assert words in refusal(url, "")
    assert fetch(url, "").read_bytes() == DATA


def test_two_versions_of_a_file_are_never_spliced(server, url):
    server.faults = [{"body": DATA[::-1], "cut": 1000}]
    assert fetch(url, "").read_bytes() == DATA


def test_credentials_go_to_their_host_alone_and_are_kept_nowhere(server, url, home):
    private = url.replace("://", "://me:hunter%402@") + "?token=hunter3"
    with serving() as other:
        other.files["/b"] = DATA
        server.faults = [{"status": 302, "location": f"{other.url}/b"}]
        fetch(private, "")
    assert server.requests[0][1]["Authorization"][6:] == base64.b64encode(b"me:hunter@2").decode()
    assert other.requests[0][1]["Authorization"] is None
    assert not [p for p in home.rglob("*") if p.is_file() and b"hunter" in p.read_bytes()]
    assert "hunter" not in refusal(private, "0" * 64, ctx=WorkContext(mirror=private))
    with pytest.raises(BadInput) as caught:
        fetch(url.replace("http://", "ftp://me:hunter/4@"), HASH)
    assert "hunter" not in str(caught.value)


FAULTS = st.one_of(
    st.fixed_dictionaries({"status": st.sampled_from([403, 416, 500])}),
    st.fixed_dictionaries(
        {"cut": st.integers(0, len(DATA)), "ranges": st.booleans(), "length": st.booleans()},
        optional={"body": st.just(DATA[::-1])},
    ),
)


@settings(derandomize=True, max_examples=30, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(FAULTS, max_size=5))
def test_whatever_the_faults_the_file_is_right_or_refused_and_a_rerun_works(server, url, faults):
    server.faults = list(faults)
    try:
        path = fetch(url, HASH)
    except StepFailed:
        server.faults = []
        path = fetch(url, HASH)
    assert path.read_bytes() == DATA
    path.unlink()

"""Properties of the reader, and logs larger than one piece."""

import gzip
import io
import tracemalloc
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.diagnose import SAVED_AS, sample, samples
from tfrecipes.model import BadInput
from tfrecipes.tools.diagnose import diagnose_stream, diagnose_text, reading

quick = settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
LOGS = [path.read_text("utf-8") for path, _ in samples() if path.stat().st_size < 3000]
FILLER = "[1,204 / 9,310] step 1204 of 9310 done\n"


def diagnose(data):
    return diagnose_stream(io.BytesIO(data))


def kinds(findings):
    return [finding.kind for finding in findings]


@quick
@given(st.sampled_from([b"", b"\xff\xfe", b"\xfe\xff", b"\x1f\x8b\x08", b"\x1b["]), st.binary())
def test_any_bytes_give_no_finding_and_no_crash(start, rest):
    try:
        assert diagnose(start + rest) == []
    except BadInput as error:
        assert "compressed" in str(error)


@quick
@given(st.sampled_from(LOGS), st.data())
def test_line_ends_and_colour_codes_may_fall_anywhere(log, data):
    marks = st.sampled_from(["\n", "\r\n", "\n    ", "\x1b[0m", "\x1b[38;5;196m", "\x1b[2K"])
    changed = log
    places = data.draw(st.sets(st.integers(0, len(log)), max_size=12))
    for place in sorted(places, reverse=True):
        changed = changed[:place] + data.draw(marks) + changed[place:]
    assert kinds(diagnose_text(changed)) == kinds(diagnose_text(log))


@settings(quick, max_examples=40)
@given(st.sampled_from(LOGS), st.integers(0, 3000), st.sampled_from(sorted(SAVED_AS)))
def test_a_message_may_lie_across_two_pieces(log, overlap, way):
    block = 1 << 14
    before = (FILLER * (block // len(FILLER) + 1))[: block - overlap % len(log)]
    saved = SAVED_AS[way](f"{before}\n{log}\n{FILLER * 500}")
    with mock.patch.object(reading, "BLOCK", len(SAVED_AS[way](before)) + overlap % len(log) + 64):
        in_pieces = diagnose(saved)
    with mock.patch.object(reading, "BLOCK", 1 << 24):
        assert in_pieces == diagnose(saved)


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_chinese_is_found_in_a_later_piece(encoding):
    log = f"{FILLER * 30_000}python train.py\n非法指令 (核心已转储)\n{FILLER * 60_000}"
    assert kinds(diagnose(log.encode(encoding)))[0] == "cpu-lacks-instructions"


def test_an_error_is_found_after_many_look_alikes():
    log = "AttributeError: 'str' object has no attribute 'decode'\n" * 500 + sample("h5py3-tf2.3")
    assert kinds(diagnose_text(log))[0] == "h5py-too-new"


@pytest.mark.parametrize("filler", [FILLER, FILLER.replace("\n", " "), "x"])
@pytest.mark.slow
def test_memory_does_not_grow_with_the_log(filler):
    half = filler * ((6 << 20) // len(filler))
    stream = io.BytesIO(f"{half} {sample('R22')} {half}".encode())
    diagnose_text(sample("R22"))  # The catalogue and the tables are loaded once.
    tracemalloc.start()
    try:
        assert kinds(diagnose_stream(stream)) == ["protobuf-too-new"]
        assert tracemalloc.get_traced_memory()[1] < 12 << 20
    finally:
        tracemalloc.stop()


def test_a_compressed_log_that_was_cut_short_is_read_as_far_as_it_goes():
    assert kinds(diagnose(gzip.compress(sample("R22").encode())[:-8])) == ["protobuf-too-new"]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_a_byte_order_mark(encoding):
    assert kinds(diagnose(sample("R22").encode(encoding))) == ["protobuf-too-new"]


def test_utf_16_appended_to_a_narrow_log():
    data = (FILLER * 200).encode() + sample("R22").encode("utf-16-le")
    assert kinds(diagnose(data)) == ["protobuf-too-new"]


def test_a_stray_byte_hides_no_message_with_curly_quotes():
    log = "block_map.cc:395:25: error: ‘numeric_limits’ is not a member of ‘std’\n"
    assert kinds(diagnose(b"\xff\n" + log.encode()))[0] == "gcc11-numeric-limits"

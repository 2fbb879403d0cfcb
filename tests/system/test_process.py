import signal
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.engine import alive, eventually
from support.program import start_cli
from tfrecipes.model import StepFailed
from tfrecipes.system import process
from tfrecipes.system.credentials import redact
from tfrecipes.system.text import read_text


def python(code, **keywords):
    return process.run([sys.executable, "-c", code], **keywords)


def test_the_log_holds_all_output_with_no_character_cut(tmp_path):
    python("print('数据' * 200_000)", log=tmp_path / "log", env={"PYTHONUTF8": "1"})
    assert (tmp_path / "log").read_text().splitlines()[-1] == "数据" * 200_000


def test_a_failure_shows_the_end_of_the_output_and_not_all_of_it():
    with pytest.raises(StepFailed) as failure:
        python("for n in range(5000): print('line', n)\nraise SystemExit(7)")
    assert "status 7" in str(failure.value)
    assert "line 4999" in str(failure.value)
    assert "line 4900" not in str(failure.value)


def test_a_crash_names_its_signal():
    done = python("import os; os.kill(os.getpid(), 4)", check=False)
    assert done.ending.startswith("was killed: Illegal instruction")  # macOS adds its number.


def test_a_missing_program_is_a_failed_step():
    with pytest.raises(StepFailed, match="no-such-program: No such file"):
        process.run(["no-such-program"])


def test_a_hang_ends_at_the_time_out():
    assert python("import time; time.sleep(600)", timeout=0.2, check=False).timed_out


def test_a_background_child_neither_holds_the_step_up_nor_outlives_it():
    pid = int(process.run(["sh", "-c", "sleep 600 & echo $!"], capture=True).stdout)
    eventually(lambda: not alive(pid))


def test_a_password_that_arrives_in_two_pieces_is_still_hidden(tmp_path):
    code = (
        "import os, time; os.write(1, b'http://me:hun'); time.sleep(.3); os.write(1, b'ter2@h/x')"
    )
    done = python(code, log=tmp_path / "log")
    assert done.tail == "http://****@h/x\n"


@pytest.mark.parametrize(
    ("number", "status"),
    [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGHUP, 129), (signal.SIGKILL, -9)],
)
def test_no_grandchild_survives_a_signal(recipe, tmp_path, number, status):
    pid = tmp_path / "pid"
    script = f"sleep 600 & echo $! > {pid}.new; mv {pid}.new {pid}; wait"
    recipe("slow", f"Step('wait', 'Wait', (Run(('sh', '-c', {script!r})),))")
    tool = start_cli("slow")
    eventually(pid.exists)
    tool.send_signal(number)
    output = tool.communicate(timeout=60)[0]
    assert tool.returncode == status
    assert "Traceback" not in output
    eventually(lambda: not alive(int(pid.read_text())))


def test_a_run_under_nohup_outlives_a_hang_up(recipe, tmp_path):
    started, go = tmp_path / "started", tmp_path / "go"
    script = f"touch {started}; until [ -e {go} ]; do sleep 0.05; done"
    recipe("slow", f"Step('wait', 'Wait', (Run(('sh', '-c', {script!r})),))")
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        tool = start_cli("slow")
    finally:
        signal.signal(signal.SIGHUP, before)
    eventually(started.exists)
    tool.send_signal(signal.SIGHUP)
    go.touch()
    output = tool.communicate(timeout=60)[0]
    assert tool.returncode == 0, output


@pytest.mark.parametrize(
    "text",
    [
        "https://me:hunter2@host/simple",
        "https://hunter2@host/simple",
        "grpcs://me:p@ss-hunter2@host:443",
        "https://host/file?X-Amz-Signature=hunter2&a=1",
        "https://host/file?a=1&token=hunter2",
        "https://host/t/ab-hunter2-0123456789abcdef/conda-forge",
        "--remote_header=Authorization=Bearer hunter2",
        "x-api-key=hunter2",
    ],
)
def test_credentials_are_hidden(text):
    assert "hunter2" not in redact(text)


def test_ordinary_text_is_not_taken_for_a_credential():
    text = "git+https://host/repo.git@v1 //tensorflow:x @local//y me@example.org monkey=3"
    assert redact(text) == text


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.text("abc=<>.1 #数据", max_size=12), max_size=5),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path_factory, lines, encoding, newline):
    path = tmp_path_factory.getbasetemp() / "saved.txt"
    path.write_bytes(newline.join(["first", *lines]).encode(encoding))
    assert read_text(path, "file") == "\n".join(["first", *lines])

"""What real installers print when an index limits requests or answers with a login page."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from uv import find_uv_bin

from tfrecipes.tools.diagnose import diagnose_text

LOGIN = '<!DOCTYPE html><form action="/login"><input type="password"></form>'
#: The status, type and body of every answer under each first folder of the URL.
ANSWERS = {
    "busy": (429, "text/plain", "Slow down."),
    "login": (200, "text/html", LOGIN),
    "text": (200, "text/plain", "Please sign in."),
    "busy-files": (200, "text/html", '<a href="/busy/six-1.0-py3-none-any.whl">six</a>'),
    "login-files": (200, "text/html", '<a href="/login/six-1.0-py3-none-any.whl">six</a>'),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, content_type, body = ANSWERS[self.path.split("/")[1]]
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()
        self.wfile.write(body.encode())

    do_HEAD = do_GET

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def index():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def installers(tmp_path_factory):
    env = tmp_path_factory.mktemp("installers")
    argv = [
        sys.executable,
        "-m",
        "virtualenv",
        "--no-periodic-update",
        "--no-download",
        env / "env",
    ]
    subprocess.run([*argv, "--app-data", env / "data"], check=True)
    python = env / "env/bin/python"
    return {
        "uv": [find_uv_bin(), "pip", "install", "--no-config", "--python", python],
        "pip": [python, "-m", "pip", "install", "--retries=0", "--disable-pip-version-check"],
    }


@pytest.mark.parametrize(
    ("installer", "answer", "requirement", "kind", "certain"),
    [
        ("uv", "busy", "six==1.0", "index-rate-limited", True),
        ("uv", "login", "six==1.0", "index-login-page", False),
        ("uv", "login", "six", "index-login-page", False),
        ("uv", "login", "tensorflow==2.13.1", "index-login-page", False),
        ("uv", "text", "six==1.0", "index-login-page", True),
        ("uv", "login-files", "six==1.0", "package-not-an-archive", True),
        ("pip", "busy", "tensorflow", "index-rate-limited", False),
        ("pip", "busy-files", "six", "index-rate-limited", True),
        ("pip", "login", "tensorflow", "index-login-page", False),
        ("pip", "text", "tensorflow", "index-login-page", True),
        ("pip", "login-files", "six", "package-not-an-archive", True),
    ],
)
def test_the_answer_is_diagnosed(index, installers, installer, answer, requirement, kind, certain):
    """Where the installer's words cannot tell the causes apart, the right one is a candidate."""
    argv = [*installers[installer], "--no-cache-dir", requirement]
    argv += ["--index-url", f"{index}/{answer}/"]
    env = {"PATH": os.environ["PATH"], "PIP_CONFIG_FILE": os.devnull, "UV_HTTP_RETRIES": "0"}
    done = subprocess.run(argv, env=env, capture_output=True, text=True)
    output = done.stdout + done.stderr
    findings = {finding.kind: finding for finding in diagnose_text(output)}
    assert kind in findings, output
    if certain:
        assert (list(findings), findings[kind].check) == ([kind], "")
    else:
        assert all(finding.check for finding in findings.values())

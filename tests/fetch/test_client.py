"""The HTTP client as the index uses it, against loopback servers, and beside real pip."""

import base64
import logging
import os
import socket
import ssl
import subprocess
import sys
import threading
import time
from email.utils import formatdate
from pathlib import Path

import pytest

from support.fetch import serving, skip_pauses
from support.offline import set_variables
from tfrecipes.envs.uvconfig import for_uv
from tfrecipes.fetch.client import Client
from tfrecipes.fetch.network import Failed, Patience, Route
from tfrecipes.resolve.index import Index, IndexUnreachable
from tfrecipes.system.work_context import QUIET, Reporter, WorkContext

PAGE = b'<a href="a-1.tar.gz">a-1.tar.gz</a>'
HTML = {"type": "text/html"}
LOGIN = f"Basic {base64.b64encode(b'me:hunter2').decode()}"
NO_PROXY = dict.fromkeys(("HTTP_PROXY", "http_proxy", "NO_PROXY", "no_proxy"))


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    return skip_pauses(monkeypatch)


@pytest.fixture
def server(monkeypatch, tmp_path):
    with serving() as server:
        server.files = {"/simple/a/": PAGE, "/moved/": PAGE}
        hidden = dict.fromkeys(name for name in os.environ if name.startswith(("PIP_", "UV_")))
        ours = {"PIP_CONFIG_FILE": os.devnull, "UV_CONFIG_FILE": os.devnull}
        ours |= {"PIP_INDEX_URL": f"{server.url}/simple", "NETRC": str(tmp_path / "netrc")}
        set_variables(monkeypatch, {**hidden, **ours})
        yield server


def versions(index=None):
    return [str(each.version) for each in (index or Index()).versions("a")]


def read(url, seconds=10, attempts=3, **route):
    return Client(Patience(seconds, attempts), Route(**route), QUIET.reporter).read(url, {})[0]


def log_in(server, monkeypatch):
    server.login = LOGIN
    monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/simple".replace("//", "//me:hunter2@"))


PIP_SURVIVES = {
    "429": [{"status": 429, "headers": {"Retry-After": "1"}}],
    "503": [{"status": 503}, {"status": 500}],
    "reset": [{"reset": True}],
    "302": [{"status": 302, "location": "/moved/"}],
    "308": [{"status": 308, "location": "/moved/"}],
}
PASSING = {
    **PIP_SURVIVES,
    "502": [{"status": 502}] * 7,
    "cut": [{"cut": 5}],
    "odd wait": [{"status": 503, "headers": {"Retry-After": "soon"}}],
}


@pytest.mark.parametrize("fault", PASSING)
def test_a_private_index_is_read_through_a_passing_fault(server, monkeypatch, fault):
    log_in(server, monkeypatch)
    server.faults = list(PASSING[fault])
    assert versions() == ["1"]
    assert not server.faults


@pytest.mark.slow
def test_pip_survives_the_same_faults(server, monkeypatch, tmp_path):
    from tfrecipes.envs.installer import create_virtualenv

    create_virtualenv(Path(sys.executable), tmp_path / "env", QUIET)
    log_in(server, monkeypatch)
    pip = [tmp_path / "env/bin/python", "-m", "pip", "--disable-pip-version-check"]
    for name, faults in PIP_SURVIVES.items():
        server.faults = [*faults, HTML]
        done = subprocess.run(
            [*pip, "index", "versions", "--no-cache-dir", "a"], capture_output=True, text=True
        )
        assert "Available versions: 1" in done.stdout, (name, done.stderr)


def test_many_pages_are_read_when_three_replies_in_ten_fail(server):
    names = [f"p{number}" for number in range(40)]
    for name in names:
        server.files[f"/simple/{name}/"] = f'<a href="{name}-1.zip">'.encode()
    server.faults = [{"status": 502} if digit in "014" else {} for digit in "0123456789" * 5]
    index = Index()
    assert all(index.versions(name) for name in names)
    assert not server.faults


def test_retry_after_is_waited_for_as_seconds_or_as_a_date(server, pauses):
    soon = formatdate(time.time() + 299, usegmt=True)
    server.faults = [{"status": 429, "headers": {"Retry-After": wait}} for wait in ("300", soon)]
    assert versions() == ["1"]
    assert pauses[0] == 300 and pauses[1] > 4  # No pause of our own is that long.


def test_a_longer_retry_after_fails_at_once(server, pauses):
    server.faults = [{"status": 429, "headers": {"Retry-After": "301"}}]
    with pytest.raises(IndexUnreachable, match=r"429 .* a wait of over 300 s"):
        versions()
    assert not pauses


def test_ctrl_c_ends_the_pauses_of_every_thread(server, monkeypatch):
    monkeypatch.setattr("tfrecipes.fetch.client.Event", threading.Event)
    server.faults = [{"status": 429, "headers": {"Retry-After": "30"}}]
    pausing = threading.Event()

    class Watcher(Reporter):
        def status(self, text):
            if "trying again" in text:
                pausing.set()

    class Interrupted(Index):
        def versions(self, name):
            if name == "0":
                pausing.wait(30)
                raise KeyboardInterrupt
            return super().versions(name)

    index = Interrupted(ctx=WorkContext(Watcher()))
    with pytest.raises(KeyboardInterrupt):
        index.prefetch(["0", "a"])
    assert len(server.requests) == 1
    server.faults = [{"status": 502}]
    assert versions(index) == ["1"]


def test_pips_retries_are_taken(server, monkeypatch):
    monkeypatch.setenv("PIP_RETRIES", "1")
    server.faults = [{"status": 502}] * 3
    with pytest.raises(IndexUnreachable, match="502"):
        versions()
    assert len(server.requests) == 2


@pytest.mark.parametrize("fault", [{"stall": 0}, {"drip": "head"}, {"drip": "body"}], ids=str)
def test_a_reply_that_stalls_or_drips_is_asked_for_again_and_then_given_up(server, fault):
    server.files["/long"] = bytes(1000)
    server.faults = [fault] * 2
    with pytest.raises(Failed, match=r"sent (nothing|less than)"):
        read(f"{server.url}/long", seconds=0.2, attempts=2)
    assert len(server.requests) == 2


@pytest.fixture
def look_ups(monkeypatch):
    """While `failing` is above zero, a look-up fails without reaching any resolver."""
    real = socket.getaddrinfo

    def look_up(*args):
        look_up.count += 1
        if look_up.failing:
            look_up.failing -= 1
            raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")
        return real(*args)

    look_up.count = look_up.failing = 0
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return look_up


def test_failed_look_ups_are_outlasted_for_longer_once_the_index_has_answered(server, look_ups):
    index = Index()
    look_ups.failing = 2
    assert index.versions("b") == ()
    look_ups.failing = 7
    assert versions(index) == ["1"]


def test_an_offline_machine_gives_up_soon(server, look_ups, pauses):
    look_ups.failing = 100
    with pytest.raises(IndexUnreachable, match="cannot be reached: Temporary failure"):
        versions()
    assert (look_ups.count, pauses) == (3, [0.5])


def test_a_login_stays_with_its_host_and_another_host_gets_its_own(server, monkeypatch, tmp_path):
    log_in(server, monkeypatch)
    with serving() as other:
        other.files["/moved/"] = PAGE
        moved = {"status": 307, "location": f"{other.url}/moved/"}
        server.faults = [moved, moved]
        assert versions() == ["1"]
        (tmp_path / "netrc").write_text("machine 127.0.0.1 login you password theirs\n")
        assert versions() == ["1"]
    theirs = f"Basic {base64.b64encode(b'you:theirs').decode()}"
    assert [headers["Authorization"] for _, headers in other.requests] == [None, theirs]


@pytest.mark.parametrize(
    ("location", "words"),
    [("/moved/", "redirects without end"), ("file:///x?token=hunter2", "not a valid URL")],
)
def test_a_redirect_that_leads_nowhere_is_an_error(server, location, words):
    server.faults = [{"status": 302, "location": location}] * 40
    with pytest.raises(Failed, match=words) as caught:
        read(f"{server.url}/moved/")
    assert "hunter" not in str(caught.value)


def test_a_retry_logs_no_token(server):
    records = []
    handler = logging.Handler()
    handler.emit = records.append
    logging.getLogger().addHandler(handler)
    server.faults = [{"reset": True}]
    try:
        assert read(f"{server.url}/moved/?token=hunter2") == PAGE
    finally:
        logging.getLogger().removeHandler(handler)
    assert not records


def test_a_proxy_gets_its_login_and_is_passed_by_where_told(server, monkeypatch):
    set_variables(monkeypatch, NO_PROXY)
    url = f"{server.url}/moved/"
    proxies = {"http": server.url.replace("http://", "me:hunter2@")}
    read(url, proxies=proxies)
    read(url, proxies=proxies, no_proxy=["127.0.0.1"])
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    read(url, proxies=proxies)
    seen = [(path, headers["Proxy-Authorization"]) for path, headers in server.requests]
    assert seen == [(url, LOGIN), ("/moved/", None), ("/moved/", None)]


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """A file with a key and a self-signed certificate for 127.0.0.1."""
    folder = tmp_path_factory.mktemp("tls")
    (folder / "config").write_text(
        "[req]\ndistinguished_name = name\nx509_extensions = more\n[name]\n"
        "[more]\nsubjectAltName = IP:127.0.0.1\n"
    )
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -config config"
    command += " -keyout key -out public"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    (folder / "both").write_text((folder / "key").read_text() + (folder / "public").read_text())
    return str(folder / "both")


@pytest.fixture
def tls(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    return context


@pytest.mark.needs("openssl")
@pytest.mark.filterwarnings("error::urllib3.exceptions.InsecureRequestWarning")
def test_a_certificate_must_be_trusted_or_its_host_named(server, tls, certificate, monkeypatch):
    with serving(tls) as secure, serving(tls) as other:
        secure.files = other.files = server.files
        monkeypatch.setenv("PIP_INDEX_URL", f"{secure.url}/simple")
        monkeypatch.delenv("SSL_CERT_FILE", raising=False)
        with pytest.raises(IndexUnreachable, match="not trusted"):
            versions()
        trusting = ["--allow-insecure-host", f"127.0.0.1:{secure.server_port}"]
        assert versions(Index(trusting)) == ["1"]
        secure.faults = [{"status": 302, "location": f"{other.url}/moved/"}]
        with pytest.raises(IndexUnreachable, match="not trusted"):
            versions(Index(trusting))
        monkeypatch.setenv("PIP_CERT", certificate)
        assert versions() == ["1"]


@pytest.mark.needs("openssl")
def test_a_client_certificate_is_shown(tls, certificate, tmp_path):
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_verify_locations(certificate)
    with serving(tls) as secure:
        secure.files["/"] = PAGE
        assert read(secure.url, roots=certificate, client_certificate=certificate) == PAGE
        with pytest.raises(Failed):
            read(secure.url, roots=certificate)
        with pytest.raises(Failed, match="needs the certificates in"):
            read(secure.url, roots=str(tmp_path / "absent"))


@pytest.mark.needs("openssl")
def test_https_goes_through_a_proxys_tunnel(server, tls, certificate, monkeypatch):
    set_variables(monkeypatch, NO_PROXY)
    proxies = {"https": server.url.replace("//", "//me:hunter2@")}
    with serving(tls) as secure:
        secure.files["/"] = PAGE
        assert read(secure.url, roots=certificate, proxies=proxies) == PAGE
        with pytest.raises(Failed, match="not trusted"):
            read(secure.url, proxies=proxies)
    assert [headers["Proxy-Authorization"] for _, headers in server.requests] == [LOGIN] * 2
    assert secure.requests[0][1]["Proxy-Authorization"] is None


AS_ON_APPLES_PYTHON = """
import ssl, sys
ssl.OPENSSL_VERSION, ssl.OPENSSL_VERSION_INFO = "LibreSSL 2.8.3", (2, 0, 0, 0, 0)
from tfrecipes.fetch.client import Client, Failed, Patience, Route
from tfrecipes.system.work_context import QUIET
client = Client(Patience(attempts=1), Route(roots=sys.argv[2]), QUIET.reporter)
print(client.read(sys.argv[1], {})[0])
try:
    client.read(sys.argv[1].replace("127.0.0.1", "localhost"), {})
except Failed as error:
    print(error)
"""


@pytest.mark.needs("openssl")
def test_libressl_brings_no_warning_and_a_wrong_name_is_still_refused(tls, certificate):
    with serving(tls) as secure:
        secure.files["/"] = b"page"
        argv = [sys.executable, "-Werror", "-c", AS_ON_APPLES_PYTHON, secure.url, certificate]
        done = subprocess.run(argv, capture_output=True, text=True)
    assert done.stderr == ""
    assert done.stdout.startswith("b'page'\nhas a certificate that is not trusted")


def test_only_a_request_imports_the_client():
    code = (
        "import sys, tfrecipes.cli.program, tfrecipes.fetch.downloads, tfrecipes.resolve.index\n"
        "print(sys.modules.keys() & {'requests', 'urllib3'})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.needs("linux")
def test_uvs_settings_are_private_and_closed_as_windows_demands(tmp_path, monkeypatch):
    (tmp_path / "uv.toml").write_text('index-url = "http://127.0.0.1/镜像"\n', encoding="utf-8")
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    with for_uv() as variables:
        file = Path(variables["UV_CONFIG_FILE"]).resolve()
        assert file not in [link.resolve() for link in Path("/proc/self/fd").glob("*")]
        assert file.parent.stat().st_mode & 0o077 == 0
        assert file.read_bytes() == (tmp_path / "uv.toml").read_bytes()
    assert not file.exists()

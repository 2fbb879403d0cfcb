"""A local or URL requirement never becomes an index package, and no password is shown or kept."""

import sys
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.engine import make_wheel, serving
from support.releases import fill_index
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.fetch.downloads import fetch
from tfrecipes.model import BadInput, Install, Lock, Requirement
from tfrecipes.resolve import on_demand
from tfrecipes.resolve.requirements import read_requirements
from tfrecipes.system import process
from tfrecipes.system.credentials import encode_logins, expand, redact, with_stand_ins
from tfrecipes.system.text import read_text
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tables.profiles import PROFILES

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)
PASSWORD = "Zq1xw/Zq2xw@Zq3xw:#?%'\"Zq4xw"


@pytest.fixture
def read(tmp_path, monkeypatch):
    (tmp_path / "my libs" / "acme").mkdir(parents=True)
    (tmp_path / "acme").symlink_to("my libs/acme")
    monkeypatch.setenv("ROOT", str(tmp_path))
    monkeypatch.delenv("UNSET", raising=False)

    def save_and_read(text):
        (tmp_path / "r.txt").write_text(text)
        return read_requirements(tmp_path / "r.txt")

    return save_and_read


def plan_of(requirements, **options):
    options = {"requirements": requirements, "python": "3.8", **options}
    return catalogue().plan("install-cpu", PROFILES["linux-cpu"], options)


@pytest.mark.parametrize(
    "line",
    [
        "acme @ file://${ROOT}/my%20libs/acme",
        "acme @ file://${ROOT}/my libs/acme",
        "acme @ file://localhost${ROOT}/acme",
        "acme@file:acme",
        "acme @ ./acme",
        "acme @ ${ROOT}/acme",
        "file://localhost${ROOT}/acme",
        "${ROOT}/acme",
        "-e acme",
        "sklearn @ ./acme",
        "mamba @ ./acme",
        "tensorflow-gpu-estimator @ ./acme",
    ],
)
def test_a_local_project_stays_local(read, tmp_path, line):
    (install,) = (x for x in plan_of(read(line)).actions() if isinstance(x, Install))
    (kept,) = install.extra.items
    assert kept.text.endswith((tmp_path / "acme").resolve().as_uri())


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("acme @ file://${ROOT}/amce", "not there"),
        ("acme @ file:///home/me/work/acme-1.0-py3-none-any.whl", "not there"),
        ("file://${ROOT}/amce#egg=acme", "not there"),
        ("-e amce", "not there"),
        ("acme @ file://${UNSET}/acme", "UNSET, which is not set"),
        ("tensorflow @ ./acme", "from a file or URL"),
    ],
)
def test_what_cannot_be_installed_as_written_is_refused(read, line, cause):
    with pytest.raises(BadInput, match=cause):
        plan_of(read(line), tf="2.4")


def test_condas_build_folders_give_way_with_a_note(read):
    notes = plan_of(read("tqdm @ file:///tmp/build/80754af9/tqdm_1602185206534/work")).notes
    assert any("from the index" in note and note.endswith("tqdm.") for note in notes)


pieces = st.sampled_from([*"/@:#?%'\"&=+;,\\!$é7", "%2F", "Zqx"])
passwords = st.lists(pieces, max_size=6).map(lambda x: "".join(x) + "Zqx")
hosts = st.sampled_from(["127.0.0.1:81", "pkgs.example.org", "localhost", "nexus:8081", "[::1]:81"])


@seeded
@given(passwords, hosts, st.sampled_from(["{}", "--index-url={}", "see `{}`.", '["{0}","{0}"]']))
def test_no_spelling_of_a_password_is_shown(password, host, around):
    for login in (f"me:{password}", f"me:{quote(password)}", f"Zqx{password}"):
        url = f"https://{login}@{host}/simple"
        assert redact(around.format(url)) == around.format(f"https://****@{host}/simple")
        assert "Zqx" not in with_stand_ins(url)
        assert expand(with_stand_ins(url)) == encode_logins(url)
        assert encode_logins(encode_logins(url)) == encode_logins(url)


@pytest.mark.parametrize(
    "url",
    [
        "git+https://example.org:8443/a/b.git@v1.2",
        "git+https://example.org/a/b@release.next#egg=b",
        "git+ssh://git@example.org/a/b.git@main",
        "http://localhost:4873/@scope/name",
        "file:///home/me@example.org/acme",
    ],
)
def test_an_at_sign_in_a_path_is_left_alone(url):
    assert redact(url) == encode_logins(url) == with_stand_ins(url) == url


def test_a_program_cannot_quote_a_part_of_a_password():
    code = "import os; print(os.environ['PIP_INDEX_URL'].split(':')[2], 'no host zq2xw')"
    env = {"PIP_INDEX_URL": f"http://me:{PASSWORD}@127.0.0.1/simple"}
    said = process.run([sys.executable, "-c", code], env=env).tail
    assert "no host" in said
    assert "zq" not in said.lower()


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("index")) as server:
        fill_index(server.folder)
        make_wheel(server.folder, "acme", "1.0")
        server.password = PASSWORD
        server.private = f"http://me:{PASSWORD}@127.0.0.1:{server.server_port}"
        yield server


@pytest.mark.needs("linux")
@pytest.mark.parametrize("place", ["variable", "pip.conf", "option"])
def test_an_install_works_and_keeps_no_password(cli, index, shared_python, tmp_path, place):
    shared_python("3.8")
    url, home = f"{index.private}/simple", tmp_path / "home"
    env = {**index.variables, "TFRECIPES_HOME": home, "PIP_INDEX_URL": None}
    lines = ["tensorflow==2.3.4", f"acme @ {index.private}/files/acme-1.0-py3-none-any.whl"]
    if place == "variable":
        env["PIP_INDEX_URL"] = url
    elif place == "option":
        lines.append(f"--index-url {url}")
    else:
        env["PIP_CONFIG_FILE"] = tmp_path / "pip.conf"
        env["PIP_CONFIG_FILE"].write_text(f"[global]\nindex-url = {url}\n")
    (tmp_path / "r.txt").write_text("\n".join(lines))
    flags = ("install-cpu.install", "--python", "3.8", "--json", "--mirror", index.private)
    done = cli(*flags, "--requirements", "r.txt", "--export", "lock.txt", env=env, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert Prefix(Path(done.json["prefix"])).packages()["acme"] == "1.0"
    said = done.stdout + done.stderr
    if place == "variable":
        name = f"TFRECIPES_LOGIN_127_0_0_1_{index.server_port}"
        flags += ("--lock", "lock.txt", "--env", "again")
        assert name in cli(*flags, env=env, cwd=tmp_path).stderr
        again = cli(*flags, env={**env, name: f"me:{quote(PASSWORD, safe='')}"}, cwd=tmp_path)
        assert again.returncode == 0, again.stderr
        said += again.stdout + again.stderr
    elif place == "option":
        (tmp_path / "r.txt").write_text("\n".join(lines).replace("Zq4xw", "wrong"))
        refused = cli(*flags, "--requirements", "r.txt", "--debug", env=env, cwd=tmp_path)
        assert refused.returncode != 0
        said += refused.stdout + refused.stderr
    assert "zq1xw" not in said.lower()
    files = [tmp_path / "lock.txt", *filter(Path.is_file, home.rglob("*"))]
    assert [file for file in files if b"Zq1xw" in file.read_bytes()] == []


def test_a_mirror_works_with_any_password(index, tmp_path, monkeypatch):
    monkeypatch.setenv("TFRECIPES_HOME", str(tmp_path))
    name = "acme-1.0-py3-none-any.whl"
    found = fetch(str(tmp_path / name), "", ctx=WorkContext(mirror=f"{index.private}/files"))
    assert found.read_bytes() == (index.folder / name).read_bytes()


def test_the_python_of_an_on_demand_lock_is_sought_in_the_mirror(tmp_path, monkeypatch):
    def missing(version, ctx):
        raise LookupError(ctx.mirror)

    monkeypatch.setenv("TFRECIPES_HOME", str(tmp_path))
    monkeypatch.setattr(on_demand, "ensure_python", missing)
    lock = Lock(
        "install-cpu", "tf2.3.0", "3.7", "linux-x86_64", (Requirement.of("six", reason="A test."),)
    )
    with pytest.raises(LookupError, match=r"^/mirror$"):
        on_demand.resolve(Install(lock), PROFILES["linux-cpu"], WorkContext(mirror="/mirror"))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((f"-r {name}.txt\n", "cp1252") for name in ("données", "größe", "créée")),
        ("# El año pasado, según José\n-r año.txt\n", "cp1252"),
        ("# 朱镕基\nnumpy\n-r 依赖.txt\n", "gbk"),
        (f"six==1.0 --hash=sha256:{'31a3f' * 13}\n# 測試環境 × 2\n", "utf-8"),
        ("# 依赖\nnumpy==1.19.5  # 数组\n-r 基础.txt\n", "gbk"),
        ("-r café.txt\n# Müller\u200b", "utf-8"),
        *(("-r données.txt\n", each) for each in ("utf-8", "utf-8-sig", "utf-16", "utf-32")),
    ],
)
def test_a_short_file_reads_right(tmp_path, text, encoding):
    (tmp_path / "r.txt").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "r.txt", "file") == text

"""Reading versions, days and wheels from the places that uv would search."""

import gzip
import json
import os
from datetime import date

import pytest

from support import fetch
from support.engine import make_wheel, serving
from support.offline import set_variables
from tfrecipes.model.targets import Target
from tfrecipes.resolve.index import File, Index, IndexUnreachable, Published
from tfrecipes.system.work_context import WorkContext

JSON = "application/vnd.pypi.simple.v1+json"


@pytest.fixture
def server(monkeypatch, tmp_path):
    with fetch.serving() as server:
        hidden = dict.fromkeys(name for name in os.environ if name.startswith(("PIP_", "UV_")))
        ours = {"PIP_CONFIG_FILE": os.devnull, "UV_CONFIG_FILE": os.devnull}
        ours |= {"PIP_INDEX_URL": f"{server.url}/simple", "NETRC": str(tmp_path / "netrc")}
        set_variables(monkeypatch, {**hidden, **ours})
        fetch.skip_pauses(monkeypatch)
        yield server


def page(*names):
    return "".join(f'<a href="{name}">{name}</a>' for name in names).encode()


def versions(index, name="a"):
    return [str(each.version) for each in index.versions(name)]


def test_json_and_html_read_alike(server):
    rows = [
        ("My_Lib-1.10-py3-none-any.whl", "2021-03-01", ">=3.8", False),
        ("my.lib-1.10.0.tar.gz", "2020-02-01", "", False),
        ("my-lib-1.9.zip", "2019-01-01", "", True),
        ("my-lib-extras-3.0.tar.gz", "2018-01-01", "", False),
        ("my_lib-2.0-py2.7.egg", "2018-01-01", "", False),
    ]
    keys = ("filename", "upload-time", "requires-python", "yanked")
    files = [{**dict(zip(keys, row)), "url": row[0]} for row in rows]
    server.faults.append({"body": json.dumps({"files": files}).encode(), "type": JSON})
    server.files["/simple/my-lib/"] = "".join(
        f"<A data-upload-time='{day}T10:00:00Z' href=\"../f/{name}#sha256=0\""
        f' data-requires-python="{python.replace(">", "&gt;")}"{" data-yanked" if yanked else ""}>'
        for name, day, python, yanked in rows
    ).encode()
    index = Index()
    old, new = index.versions("My_Lib")
    assert (str(old.version), old.day, old.yanked) == ("1.9", date(2019, 1, 1), True)
    assert (new.day, new.yanked, len(new.files)) == (date(2020, 2, 1), False, 2)
    assert index.versions("my.lib") == Index().versions("my-lib") == (old, new)
    assert len(server.requests) == 2
    assert server.requests[0][1]["Accept"].startswith(JSON)
    assert index.versions("absent") == index.versions("../x") == ()


def test_a_compressed_page_is_read(server, monkeypatch):
    server.faults = [{"headers": {"Content-Encoding": "gzip"}}]
    server.files["/simple/a/"] = gzip.compress(page("a-1.tar.gz"))
    assert versions(Index()) == ["1"]


@pytest.mark.parametrize(
    ("tag", "needs", "python", "platform", "fits"),
    [
        ("py2.py3-none-any", "", "3.12", "macos12-arm64", True),
        ("py2-none-any", "", "3.7", "linux-x86_64", False),
        ("py3-none-any", ">=3.8", "3.7", "linux-x86_64", False),
        ("py3-none-any", ">=3.8.*", "3.7", "linux-x86_64", False),
        ("py3-none-any", ">=3.7.1, !=3.9.*", "3.7", "linux-x86_64", True),
        ("cp37-cp37m-manylinux1_x86_64", "", "3.7", "linux-x86_64", True),
        ("cp37-cp37m-manylinux1_x86_64", "", "3.8", "linux-x86_64", False),
        ("1-cp36-abi3-manylinux2014_aarch64", "", "3.11", "linux-arm64", True),
        ("cp39-cp39-manylinux_2_28_x86_64", "", "3.9", "linux-x86_64", False),
        ("cp39-cp39-macosx_10_9_universal2", "", "3.9", "macos12-arm64", True),
        ("cp39-cp39-macosx_14_0_arm64", "", "3.9", "macos12-arm64", False),
        ("cp39-cp39-win_amd64", "", "3.9", "linux-x86_64", False),
    ],
)
def test_which_wheels_fit(tag, needs, python, platform, fits):
    release = Published("1", None, (File(f"a-1-{tag}.whl", needs),))
    assert release.has_wheel(Target.of(python, platform)) is fits
    assert release.is_compiled is not tag.endswith("any")
    assert not release.has_source(python)


def test_it_searches_where_uv_would(server, tmp_path, monkeypatch):
    server.files |= {"/simple/a/": page("a-1.tar.gz"), "/links": page("a-4.zip", "b-9.zip")}
    (tmp_path / "extra/a").mkdir(parents=True)
    (tmp_path / "extra/a/index.html").write_bytes(page("a-2.tar.gz"))
    folder, extra = make_wheel(tmp_path / "my wheels", "a", "3").parent, tmp_path / "extra"
    assert versions(Index(["--extra-index-url", extra.as_uri()])) == ["2"]
    assert versions(Index(["--no-index", "--find-links", str(folder)])) == ["3"]
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", extra.as_uri())
    index = Index(["--find-links", f"{server.url}/links"])
    index.prefetch(["a", "b"])
    assert (versions(index), versions(index, "b")) == (["1", "2", "4"], ["9"])
    assert index.versions("a")[0].day is None and index.versions("a")[0].has_source("3.9")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    assert versions(Index()) == []


@pytest.mark.parametrize("way", ["url", "netrc", "variables"])
def test_a_login_is_used_and_never_shown(server, tmp_path, monkeypatch, way):
    log = tmp_path / "log"
    with serving(tmp_path / "private") as private:
        wheel = make_wheel(private.folder, "a", "1")
        private.password = "hunter/two"
        monkeypatch.setenv("PIP_INDEX_URL", private.url)
        if way == "url":
            monkeypatch.setenv("PIP_INDEX_URL", private.url.replace("//", "//me:hunter/two@"))
        elif way == "netrc":
            (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password hunter/two\n")
        else:
            (tmp_path / "uv.toml").write_text(f'[[index]]\nname = "my-own"\nurl = "{private.url}"')
            monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
            monkeypatch.setenv("UV_INDEX_MY_OWN_USERNAME", "me")
            monkeypatch.setenv("UV_INDEX_MY_OWN_PASSWORD", "hunter/two")
        index = Index(ctx=WorkContext(log=log))
        (release,) = index.versions("a")
        assert index.download(release.files[0]) == wheel.read_bytes()
        private.password = "another"
        with pytest.raises(IndexUnreachable, match="401") as error:
            index.versions("b")
    assert "hunter" not in f"{error.value.problems}{release}{log.read_text()}"


def test_pips_proxy_is_used(server, monkeypatch):
    names = ("HTTP_PROXY", "http_proxy", "NO_PROXY", "no_proxy")
    server.files["/simple/a/"] = page("a-1.tar.gz")
    set_variables(monkeypatch, {**dict.fromkeys(names), "PIP_PROXY": server.url})
    assert versions(Index()) == ["1"]
    assert server.requests[0][0] == f"{server.url}/simple/a/"  # Only a proxy gets the whole URL.


def test_a_busy_index_is_asked_again_and_a_broken_one_is_an_error(server):
    server.files["/simple/a/"] = page("a-1.tar.gz")
    server.faults += [{"status": 503}, {}, {"body": b"{}", "type": JSON}]
    index = Index()
    assert versions(index) == ["1"]
    with pytest.raises(IndexUnreachable, match="other than a list"):
        index.versions("b")
    server.shutdown()
    server.server_close()
    with pytest.raises(IndexUnreachable, match="cannot be reached"):
        index.prefetch(["b", "c"])

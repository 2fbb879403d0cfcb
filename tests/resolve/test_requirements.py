"""Reading requirements files as people write and save them."""

import codecs

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement as Parsed

from tfrecipes.engine.catalogue import catalogue
from tfrecipes.envs.records import read_entries
from tfrecipes.model import BadInput, RecipesError
from tfrecipes.resolve.requirements import MAX_REQUIREMENTS, read_requirements
from tfrecipes.tables.profiles import PROFILES

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=120,
    suppress_health_check=list(HealthCheck),
)
HASH = "--hash=sha256:" + "ab" * 32


@pytest.fixture
def read(tmp_path):
    def save_and_read(content, name="requirements.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_requirements(tmp_path / name)

    return save_and_read


def texts(lines):
    return [line.text for line in lines]


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("Tensorflow_GPU == 2.3.0", "tensorflow-gpu==2.3.0"),
        ("\x1b[01;31m\x1b[Ksix\x1b[m\x1b[K==1.15.0", "six==1.15.0"),
        ("tensorflow (>=2.4)  # why", "tensorflow>=2.4"),
        ("tensorflow[and-cuda]==2.16.1", "tensorflow[and-cuda]==2.16.1"),
        ("numpy＝＝1.19.5\u200b", "numpy==1.19.5"),
        ("six;python_version<“3.8”", 'six; python_version < "3.8"'),
        (f"six==1.15.0 \\\n    {HASH} \\\n    {HASH}\n    # via x", "six==1.15.0"),
        ("numpy @ file:///C:/ci/numpy_and_numpy_base_1603466732592/work", "numpy"),
        (
            "h5py @ file:///ci/h5py_1593454121459/work/h5py-2.10.0-cp37-cp37m-linux_x86_64.whl",
            "h5py==2.10.0",
        ),
    ],
)
def test_spellings(read, line, text):
    assert texts(read(line).items) == [text]


@pytest.mark.parametrize(
    ("line", "cause", "fix"),
    [
        ("numpy=1.19.5", "is not a requirement", "numpy==1.19.5"),
        ("tensorflow 2.4", "is not a requirement", "tensorflow==2.4"),
        ("dependencies:", "is not a requirement", "conda"),
        ("--user", "is not an option", "one requirement a line"),
        ("--index-url", "no value", "Add one"),
        ("-r missing.txt", "not a file", "path"),
        ("./missing.whl", "not there", "path"),
        ("-r http://127.0.0.1/more.txt", "includes a URL", "Download"),
        ("a" * 3000, "over the limit", "requirements file"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_line_is_named_with_its_number_and_its_fix(read, line, cause, fix):
    with pytest.raises(BadInput) as caught:
        read(f"six\n\n{line}\nwheel\n")
    (problem,) = caught.value.problems
    assert "requirements.txt:3" in problem.cause
    assert cause in problem.cause
    assert fix in problem.fix


def test_wrong_lines_come_together_and_without_their_passwords(read):
    with pytest.raises(BadInput) as caught:
        read("a=1\n--indx-url http://me:hunter2@127.0.0.1/simple\n")
    assert len(caught.value.problems) == 2
    assert "hunter2" not in str(caught.value)


def test_includes_are_read_once_and_from_their_own_folder(read, tmp_path):
    (tmp_path / "my reqs").mkdir()
    (tmp_path / "my reqs" / "base.txt").write_text("-r ../requirements.txt\n-c limits.txt\nsix\n")
    (tmp_path / "my reqs" / "limits.txt").write_text("numpy<1.19\n", encoding="utf-16")
    found = read('-r "my reqs\\base.txt"\ntqdm\n')
    assert [(x.text, x.origin) for x in found.items] == [
        ("six", "base.txt:3"),
        ("tqdm", "requirements.txt:2"),
    ]
    assert texts(found.constraints) == ["numpy<1.19"]


def test_index_options_become_uvs(read, tmp_path, monkeypatch):
    monkeypatch.setenv("PORT", "81")
    found = read(
        "-i http://127.0.0.1:${PORT}/s --trusted-host=127.0.0.1\n-f .\n--prefer-binary\nsix"
    )
    assert found.options == (
        *("--index-url", "http://127.0.0.1:81/s", "--allow-insecure-host", "127.0.0.1"),
        *("--find-links", str(tmp_path)),
    )


@pytest.mark.parametrize("content", [b"", codecs.BOM_UTF16_LE, b"# nothing\n"])
def test_what_a_failed_freeze_leaves_is_refused(read, content):
    with pytest.raises(BadInput, match="names no package"):
        read(content)


def test_the_limit(read):
    assert len(read("six\n" * MAX_REQUIREMENTS).items) == MAX_REQUIREMENTS
    with pytest.raises(BadInput, match="over the limit"):
        read("six\n" * (MAX_REQUIREMENTS + 1))


numbers = st.lists(st.integers(0, 30), min_size=2, max_size=3).map(lambda x: ".".join(map(str, x)))
names = st.sampled_from(["tensorflow", "tensorflow-gpu", "numpy", "opt-einsum", "zope-interface"])
clauses = st.lists(
    st.tuples(st.sampled_from(["==", ">=", "<", "~=", "!=", "<=", ">"]), numbers), max_size=3
)
spaces = st.sampled_from(["", " ", "\t", "\u00a0"])
savers = st.sampled_from(
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ]
)


@seeded
@given(st.lists(st.tuples(names, clauses), min_size=1, max_size=6), st.data())
def test_how_a_file_is_typed_and_saved_changes_nothing(read, wanted, data):
    lines = []
    for name, parts in wanted:
        gap = data.draw(spaces)
        typed = data.draw(st.sampled_from([name, name.upper(), name.title().replace("-", "_")]))
        versions = f",{gap}".join(f"{sign}{gap}{number}" for sign, number in parts)
        tail = data.draw(st.sampled_from(["", "  # 版本, café", f" \\\n  {HASH}", "\n", "\n# x"]))
        lines.append(f"{gap}{typed}{gap}{versions}{gap}{tail}")
    mark, encoding = data.draw(savers)
    text = "\n".join(lines).replace("\n", data.draw(st.sampled_from(["\n", "\r\n", "\r"])))
    found = read(mark + text.encode(encoding))
    assert [Parsed(x.text) for x in found.items] == [
        Parsed(name + ",".join(map("".join, parts))) for name, parts in wanted
    ]


PIECES = (
    "tensorflow numpy keras == >= === ~= < 2.4 1 .* , ; @ [ ] ( ) ' \" # \\ / . ~ -r -c -e -i -f"
    " --hash= file: git+ http:// #egg= .whl ${X} %00 +cpu rc1 1! python_version os_name ９"
)
fragments = st.sampled_from([*PIECES.split(), " in ", " ", "\n", "\0", "requirements.txt"])
nonsense = st.lists(fragments, max_size=9).map("".join).map(str.encode)


@settings(seeded, max_examples=600)
@given(nonsense | st.binary(max_size=40), st.sampled_from([b"", b"tensorflow", b"keras==2"]))
def test_any_content_gives_a_plan_or_a_clear_error(read, tmp_path, content, start):
    try:
        options = {"requirements": read(start + content), "python": "3.8"}
        read_entries(tmp_path / "requirements.txt")
        assert catalogue().plan("install-cpu", PROFILES["linux-cpu"], options).own_steps
    except RecipesError as error:
        assert error.exit_code == 2
        assert all(problem.cause and problem.fix for problem in error.problems)

"""What is taken from each format, and from a folder that holds several."""

from __future__ import annotations

import json
import random
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement as Parsed
from packaging.specifiers import SpecifierSet

from tfrecipes.model import BadInput
from tfrecipes.projects.readers.declarations import read_declarations, read_requirements_file
from tfrecipes.projects.readers.pip import from_command
from tfrecipes.projects.readers.versions import from_conda, from_poetry

PIPFILE_LOCK = {
    "_meta": {"requires": {"python_version": "3.7"}},
    "default": {"tensorflow": {"version": "==2.1.0"}},
    "develop": {"pytest": {"version": "==5.0.0"}},
}
#: Each file's text, then the items, the optional items and the Python that it declares.
SAMPLES = {
    "requirements.txt": (
        "# für José\npython==3.7.4\ntensorflow==2.1.0\ncuda 10.1\nnumpy>=1.16\n",
        ["tensorflow==2.1.0", "numpy>=1.16"], [], "==3.7.*",
    ),
    "requirements_conda.txt": (
        "# platform: linux-64\nmuscle=3.8=0\npython=3.7.6=h0371630_2\n"
        "tensorflow-base=2.1.0=mkl_py37h6d63fb7_0\ntqdm=4.42.1=pypi_0\n",
        ["tensorflow==2.1.0", "tqdm==4.42.1"], [], "==3.7.*",
    ),
    "requirements_table.txt": (
        "# Name   Version   Build  Channel\nzlib  1.2.11  h7b6447c_3\n"
        "pytorch  1.4.0  py3.7_cpu_0  pytorch\nsix  1.14.0  <pip>\n",
        ["torch==1.4.0", "six==1.14.0"], [], "",
    ),
    "requirements_list.txt": (
        "Package Version\n------- -------\nKeras   2.2.4\nmine    0.1   /home/me/mine\n",
        ["keras==2.2.4"], [], "",
    ),
    "environment.yml": (
        "name: café\ndependencies:\n  - python=3.10\n  - cudatoolkit=11.2\n"
        "  - conda-forge::tensorflow-gpu=2.10\n  - opencv=4.6.0\n  - librosa >=0.8, <1\n"
        "  - matplotlib-base=3.5.1=py310ha18d171_1\n  - pip:\n    - tqdm==4.64.0\n",
        ["tensorflow==2.10.*", "opencv-python==4.6.0.*", "librosa<1,>=0.8", "matplotlib==3.5.1",
         "tqdm==4.64.0"], [], "==3.10.*",
    ),
    "Pipfile": (
        '[packages]\ntensorflow = "==2.1.0"\nnumpy = "*"\n'
        'gym = {version = ">=0.15", extras = ["atari"], os_name = "== \'posix\'"}\n'
        '[dev-packages]\npytest = "*"\n[requires]\npython_version = "3.7"\n',
        ["tensorflow==2.1.0", "numpy", 'gym[atari]>=0.15; os_name == "posix"'], ["pytest"],
        "==3.7.*",
    ),
    "Pipfile.lock": (
        json.dumps(PIPFILE_LOCK, indent=2), ["tensorflow==2.1.0"], ["pytest==5.0.0"], "==3.7.*",
    ),
    "pyproject.toml": (
        '[project]\nname = "a"\nrequires-python = ">=3.9"\ndependencies = ["tensorflow<2.16"]\n'
        '[dependency-groups]\ndev = ["pytest", {include-group = "x"}]\n'
        '[tool.poetry.dependencies]\nscipy = {version = "^1.7", python = "<3.11"}\n'
        'plotly = {version = "~5.1", optional = true}\n',
        ["tensorflow<2.16", 'scipy<2,>=1.7; python_version < "3.11"'],
        ["plotly<5.2,>=5.1", "pytest"], ">=3.9",
    ),
    "poetry.lock": (
        '[[package]]\nname = "tqdm"\nversion = "4.64.0"\ncategory = "main"\n'
        '[package.dependencies]\ncolorama = {version = "*", markers = "os_name == \'nt\'"}\n'
        '[[package]]\nname = "colorama"\nversion = "0.4.4"\ncategory = "main"\n'
        '[[package]]\nname = "pytest"\nversion = "7.0.0"\ncategory = "dev"\n'
        '[metadata]\npython-versions = "^3.8"\n',
        ["tqdm==4.64.0"], ["pytest==7.0.0"], ">=3.8,<4",
    ),
    "uv.lock": (
        'requires-python = ">=3.10"\n[[package]]\nname = "a"\nsource = { virtual = "." }\n'
        'dependencies = [{ name = "keras" }]\n[[package]]\nname = "keras"\nversion = "3.3.3"\n'
        '[[package]]\nname = "rich"\nversion = "13.7.1"\n',
        ["keras==3.3.3"], [], ">=3.10",
    ),
    "pdm.lock": (
        '[[package]]\nname = "keras"\nversion = "2.15.0"\ngroups = ["default"]\n'
        '[[package]]\nname = "ruff"\nversion = "0.4.0"\ngroups = ["lint"]\n',
        ["keras==2.15.0"], ["ruff==0.4.0"], "",
    ),
    "setup.cfg": (
        "[options]\npython_requires = >=3.6.*  # old\n"
        "install_requires =\n  tensorflow>=2.2  # 100%\n"
        "  six\n[options.extras_require]\nplot = matplotlib; pandas\n",
        ["tensorflow>=2.2", "six"], ["matplotlib", "pandas"], ">=3.6",
    ),
    "setup.py": (
        "import sys\nBASE = ['numpy']\nTF = 'tensorflow==' + '1.15'\n"
        "print 'building'\nneeds = BASE + ['six']\n"
        "if has_gpu():\n    needs.append('cupy')\nneeds += [TF]\n"
        "def main():\n    setup(**dict(install_requires=needs, extras_require={'a': ['h5py']}))\n"
        "if __name__ == '__main__':\n    main()\n",
        ["numpy", "six", "tensorflow==1.15"],
        ["cupy", "h5py"], "",
    ),
    "Dockerfile": (
        "ARG TF=1.15.2\nFROM tensorflow/tensorflow:${TF}-gpu-py3\n"
        "RUN apt-get install -y git && \\\n"
        "  # a comment\n  pip install --no-cache-dir keras==2.3.1 \\\n  'h5py<3'\n",
        ["tensorflow==1.15.2", "keras==2.3.1", "h5py<3"], [], "",
    ),
}  # fmt: skip


def write(folder: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def texts(lines):
    return [line.text for line in lines]


def only(folder: Path, files: dict[str, str]):
    (found,), problems = read_declarations(write(folder, files))
    assert not problems
    return found


@pytest.mark.parametrize("name", SAMPLES)
def test_a_format_reads_alike_however_it_was_saved(tmp_path, name):
    text, *expected = SAMPLES[name]
    found = only(tmp_path, {name: text})
    assert [texts(found.items), texts(found.optional), found.python] == expected
    is_python = name.endswith(".py")  # Python itself reads no other without a `coding` line.
    for encoding in ("utf-8-sig",) if is_python else ("utf-8-sig", "utf-16", "cp1252"):
        (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode(encoding))
        assert read_declarations(tmp_path) == ((found,), ())
    if name != "requirements.txt":  # For a pip file, the flag is stricter.
        assert read_requirements_file(tmp_path / name).items == found.items


@pytest.mark.parametrize(
    ("name", "line"),
    [("environment.yml", 5), ("Pipfile", 2), ("Pipfile.lock", 8), ("pyproject.toml", 4),
     ("setup.cfg", 4), ("setup.py", 2), ("uv.lock", 7), ("Dockerfile", 2)],
)  # fmt: skip
def test_an_origin_names_the_line(tmp_path, name, line):
    assert only(tmp_path, {name: SAMPLES[name][0]}).items[0].origin == f"{name}:{line}"


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_gives_valid_requirements_or_a_problem(tmp_path, name):
    chance = random.Random(name)
    for _ in range(30):
        text = SAMPLES[name][0]
        for _ in range(chance.randint(1, 3)):
            at, other = chance.randrange(len(text)), chance.randrange(len(text))
            new = chance.choice([*"\0\n\"'[]{}=:;@*.-\\/ ", "", text[other : other + 12]])
            text = text[:at] + new + text[at + chance.randint(0, 3) :]
        found, problems = read_declarations(write(tmp_path, {name: text}))
        assert all(name in problem.cause for problem in problems), text
        for each in found:
            SpecifierSet(each.python)
            for line in (*each.items, *each.optional, *each.constraints):
                assert line.is_direct or Parsed(line.text).name == line.name, text


def test_carets_tildes_and_alternatives_allow_what_poetry_and_conda_define():
    chance = random.Random(1)
    for _ in range(500):
        a, b, c = (tuple(chance.randint(0, 2) for _ in range(3)) for _ in range(3))
        one, two, tried = (".".join(map(str, version)) for version in (a, b, c))
        fixed = 1 if a[0] else 2 if a[1] else 3
        caret = c >= a and c[:fixed] == a[:fixed]
        assert SpecifierSet(from_poetry(f"^{one}")).contains(tried) == caret
        assert SpecifierSet(from_poetry(f"~{one}")).contains(tried) == (c >= a and c[:2] == a[:2])
        assert SpecifierSet(from_conda(f"={a[0]}.{a[1]}")).contains(tried) == (c[:2] == a[:2])
        if caret or c == b:
            assert SpecifierSet(from_poetry(f"^{one} || {two}")).contains(tried)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("!pip install -q tensorflow>=2.1 six > /dev/null 2>&1", ["tensorflow>=2.1", "six"]),
        ("!{sys.executable} -m pip -q install 'a<2' {b} $C # d", ["a<2"]),
        ("%pip install -r r.txt -i https://host/simple a == 1.0 -e . ./b c.whl", ["a==1.0"]),
        ("pip uninstall -y a; pip3 install b&&echo c", ["b"]),
        ("pip install git+https://host/a.git#egg=a", ["a @ git+https://host/a.git#egg=a"]),
        ("apt-get install python3-pip git", []),
        ("pip install 'a", []),
    ],
)
def test_pip_commands(line, expected):
    assert [x.replace("a@", "a @") for x in texts(from_command(line, "a:1"))] == expected


@pytest.mark.parametrize(
    ("image", "items", "python"),
    [
        ("tensorflow/tensorflow:latest-gpu", ["tensorflow"], ""),
        ("nvcr.io/nvidia/tensorflow:20.12-tf1-py3", ["tensorflow==1.*"], ""),
        ("host/tensorflow-training:2.3.0-gpu-py37-cu102", ["tensorflow==2.3.0"], "==3.7.*"),
        ("--platform=linux/amd64 python:3.10-slim AS base", [], "==3.10.*"),
    ],
)
def test_images(tmp_path, image, items, python):
    found = only(tmp_path, {"Dockerfile": f"FROM {image}\n"})
    assert (texts(found.items), found.python, found.is_hint) == (items, python, False)


@pytest.mark.parametrize(
    ("prose", "constraints", "python"),
    [
        ("Needs **TensorFlow** 1.14 and Python 3.6+.", ["tensorflow==1.14.*"], ">=3.6"),
        ("- TF >= 2.0\n- [Keras](https://host/1.2) 2.2.4", ["tensorflow>=2.0", "keras==2.2.4"], ""),
        ("Tested with TF 2.9, 2.10, 2.11, and 2.19 (May 3)", ["tensorflow<2.20,>=2.9"], ""),
        ("![](https://host/badge/tensorflow-2.3-orange.svg)", ["tensorflow==2.3.*"], ""),
        ("YOLO in TensorFlow 2.0", ["tensorflow==2.*"], ""),
        ("Python 3.6 or 3.7, TensorFlow 2.1 or later", ["tensorflow>=2.1"], ">=3.6,<3.8"),
        ("Python 3.7. It does not work with TensorFlow 2.0.", [], "==3.7.*"),
        ("Python 3.7\nTensorFlow 1.15\nTensorFlow 2.2\nKeras 2.5% better", [], "==3.7.*"),
    ],
)
def test_a_readme_hints_at_versions_and_adds_no_package(tmp_path, prose, constraints, python):
    found = only(tmp_path, {"README.md": prose})
    assert (texts(found.constraints), found.python) == (constraints, python)
    assert found.is_hint and not found.items


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("`pip install tensorflow-gpu==1.13.1 gym[atari]`", ["tensorflow==1.13.1", "gym[atari]"]),
        ("```\n$ pip install six \\\n  tqdm  # bars\n```", ["six", "tqdm"]),
        ("Run pip install six and then train.\nOr pip install tqdm.", ["six", "tqdm"]),
        ("pip install git+https://host/a/b.git", ["git+https://host/a/b.git"]),
        ("conda install -y -c conda-forge ffmpeg pytorch=1.4", ["torch==1.4.*"]),
        ("conda install -c mine secret\npip install six", ["six"]),
        ("pip install keras==2.1.6\npip install keras==2.2.4", ["keras<2.3,>=2.1.6"]),
        ("pip install keras==2.2.4\npip install keras==3.1", ["keras"]),
        ("pip install keras>=3\nFor TF 1.x:\n```sh\npip install keras==2.2\n```", ["keras>=3"]),
        ("pip install keras==2.1  # GPU\npip install keras==2.4", ["keras==2.4"]),
        ("- `pip install keras==2.1` (GPU)\n- `pip install keras==2.4`", ["keras==2.4"]),
        ("Needs Keras 3.1.\nFor GPU: `pip install keras==2.2`", ["keras"]),
        ("For GPU: `pip install keras==2.2`", ["keras==2.2"]),
    ],
)
def test_a_readmes_commands_are_items(tmp_path, text, items):
    found = only(tmp_path, {"README.md": text})
    assert (texts(found.items), found.is_hint) == (items, True)


def test_a_readmes_command_is_not_its_prose(tmp_path):
    found = only(tmp_path, {"README.md": "TF 1.x\n`pip install tensorflow==1.13.1 six`"})
    assert texts(found.constraints) == ["tensorflow==1.*"]
    named = read_requirements_file(tmp_path / "README.md")
    assert (named.items, texts(named.constraints)) == ((), ["tensorflow==1.13.1"])


@pytest.mark.parametrize(
    ("name", "text", "items", "python"),
    [
        (".github/workflows/ci.yml",
         "python-version: [3.7, '3.10']\ntf-version:\n  - 1.15.5\n  - '2.4'\nsteps:\n"
         "  - run: pip install six tensorflow==${{ matrix.tf-version }}\n",
         ["six", "tensorflow<2.5,>=1.15.5"], ">=3.7,<3.11"),
        (".travis.yml",
         'python:\n  - "3.6"\nenv:\n  - TF_VERSION=1.14 A=2.0\ninstall:\n  - "pip install six"\n',
         ["six", "tensorflow==1.14.*"], "==3.6.*"),
        (".gitlab-ci.yml",
         "image: python:3.8\nscript:\n  - pip install -i https://host/simple mine\n",
         [], "==3.8.*"),
        (".circleci/config.yml", "- image: tensorflow/tensorflow:2.3.0", ["tensorflow==2.3.0"], ""),
        ("tox.ini",
         "[tox]\nenvlist = py39, py311\n[testenv]\ndeps = six\n  -rmore.txt\n\n"
         "  a: tensorflow==2.17.*\n  b: tensorflow==2.19.*\ncommands =\n  pytest\n",
         ["six", "tensorflow<2.20,>=2.17"], ">=3.9,<3.12"),
        ("install_deps.sh", "# pip install old\nsudo pip3 install h5py==2.10", ["h5py==2.10"], ""),
    ],
)  # fmt: skip
def test_ci_files_are_hints(tmp_path, name, text, items, python):
    found = only(tmp_path, {name: text, ".github/workflows/docs.yml": "run: pip install sphinx"})
    assert (texts(found.items), found.python, found.is_hint) == (items, python, True)


def test_hints_do_not_count_as_lists_of_packages(tmp_path):
    files = {
        "README.md": "pip install six",
        "install.sh": "pip install six",
        "Dockerfile": "RUN pip install six",
    }
    found, _ = read_declarations(write(tmp_path, files))
    kinds = [(each.path, each.is_hint) for each in found]
    assert kinds == [("Dockerfile", False), ("install.sh", True), ("README.md", True)]

    files = {
        "a/requirements.txt": "six",
        "a/README.md": "pip install tensorflow",
        "b/requirements.txt": "tensorflow",
    }
    found, _ = read_declarations(write(tmp_path, files))
    assert found[0].path == "b/requirements.txt"
    assert [each.text for each in found[0].left_out] == ["a/requirements.txt"]


def test_setup_py_is_not_run_and_the_files_that_it_opens_are_read(tmp_path):
    script = (
        f"open({str(tmp_path / 'ran')!r}, 'w').write('x')\n"
        "here = os.path.abspath(os.path.dirname(__file__))\n"
        "def lines(name):\n    with io.open(os.path.join(here, name)) as f:\n"
        "        return [x.strip() for x in f if not x.startswith('#')]\n"
        "setup(name='My_Net', version='1.0', install_requires=lines('deps.list') + more())\n"
    )
    write(tmp_path, {"setup.py": script, "deps.list": "# a\nkeras<3\n"})
    (found,), (problem,) = read_declarations(tmp_path)
    assert [(x.text, x.origin) for x in found.items] == [("keras<3", "deps.list:2")]
    assert (found.name, found.version) == ("my-net", "1.0")
    assert "setup.py:6" in problem.cause and "without running" in problem.cause
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "script",
    [
        "needs = (HERE / 'requirements' / 'all.txt').read_text().splitlines()",
        "with open('requirements/all.txt') as f:\n  needs = list(map(str.strip, f))",
        "needs = []\nfor x in open('requirements/all.txt'):\n  if x:\n    needs.append(x.strip())",
        "def lines(name='requirements/all.txt'):\n  return open(name).readlines()\nneeds = lines()",
        "needs = [str(x.req) for x in parse_requirements(here + '/requirements/all.txt')]",
    ],
)
def test_setup_py_may_read_a_requirements_file_in_any_way(tmp_path, script):
    script += "\nsetup(install_requires=needs)"
    write(tmp_path, {"setup.py": script, "requirements/all.txt": "keras<3"})
    assert texts(read_requirements_file(tmp_path / "setup.py").items) == ["keras<3"]


@pytest.mark.parametrize(
    "call",
    [
        "setup(install_requires=needs + ['keras==%s' % V])",
        "needs.extend(imported.NEEDS)\nsetup(install_requires=needs)",
        "needs.remove('six')\nsetup(install_requires=needs)",
        "setup(install_requires=[x for x in needs if wanted(x)])",
        "setup(**merged(install_requires=needs))",
    ],
)
def test_what_setup_py_computes_is_reported(tmp_path, call):
    _, (problem,) = read_declarations(write(tmp_path, {"setup.py": f"needs = ['six']\n{call}"}))
    assert "cannot be read in full" in problem.cause


def test_setup_py_may_keep_its_version_in_a_file(tmp_path):
    script = "setup(name='a', version=read('a', 'VERSION'))"
    assert only(tmp_path, {"setup.py": script, "a/VERSION": "1.2\n"}).version == "1.2"


def test_what_setup_py_adds_under_a_condition_is_optional_and_noted(tmp_path):
    script = "a = ['six']\nif old:\n  a += ['b']\nelse:\n  a.append('c')\nsetup(install_requires=a)"
    found = only(tmp_path, {"setup.py": script})
    assert (texts(found.items), texts(found.optional)) == (["six"], ["b", "c"])
    assert [(x.text, x.origin) for x in found.left_out] == [
        ("b", "setup.py:3"),
        ("c", "setup.py:5"),
    ]


def test_a_lock_with_a_version_for_each_python(tmp_path):
    lock = """
        [[package]]
        name = "a"
        source = { editable = "." }
        dependencies = [
            { name = "keras", version = "3.10.0", marker = "python_version < '3.10'" },
            { name = "keras", version = "3.12.0", marker = "python_version >= '3.10'" },
        ]
        [[package]]
        name = "keras"
        version = "3.10.0"
        resolution-markers = ["python_version < '3.10'"]
        [[package]]
        name = "keras"
        version = "3.12.0"
        resolution-markers = ["python_version >= '3.10'"]
    """
    found = only(tmp_path, {"uv.lock": lock})
    pins = ['keras==3.10.0; python_version < "3.10"', 'keras==3.12.0; python_version >= "3.10"']
    assert texts(found.items) == texts(found.constraints) == pins


def test_weight_variants_and_locks(tmp_path):
    files = {
        "README.md": "TensorFlow 2.1",
        "Dockerfile": "FROM tensorflow/tensorflow:2.1.0",
        ".python-version": "3.8.10\n",
        "Pipfile": '[packages]\ntensorflow = "*"',
        "Pipfile.lock": json.dumps(PIPFILE_LOCK),
        "requirements.in": "six",
        "requirements.txt": "-r requirements/base.txt",
        "requirements/base.txt": "six==1.16.0",
        "requirements-gpu.txt": "tensorflow-gpu",
        "requirements-cpu.txt": "tensorflow-cpu",
        "dev-requirements.txt": "pytest",
    }
    found, problems = read_declarations(write(tmp_path, files))
    assert not problems
    assert [(x.path, texts(x.items), x.is_hint) for x in found] == [
        ("Pipfile.lock", [], False),
        ("requirements.txt", ["six==1.16.0"], False),
        ("requirements-cpu.txt", ["tensorflow-cpu"], False),
        ("requirements-gpu.txt", [], False),
        ("dev-requirements.txt", [], False),
        ("Pipfile", ["tensorflow"], False),
        (".python-version", [], False),
        ("Dockerfile", ["tensorflow==2.1.0"], True),
        ("README.md", [], True),
    ]
    assert texts(found[0].constraints) == ["tensorflow==2.1.0", "pytest==5.0.0"]
    assert found[1].items[0].origin == "requirements/base.txt:1"
    assert texts(found[4].optional) == ["pytest"]


def test_another_systems_file_is_the_last_choice(tmp_path):
    other = "linux" if sys.platform == "darwin" else "mac"
    files = {f"requirements-{other}.txt": "tensorflow==2.9", "requirements-gpu.txt": "tensorflow"}
    found, _ = read_declarations(write(tmp_path, files))
    assert [text for each in found for text in texts(each.items)] == ["tensorflow"]


def test_a_folder_that_declares_nothing_is_searched_two_levels_down(tmp_path):
    files = {
        "a-env/pyvenv.cfg": "",
        "a-env/requirements.txt": "tensorflow==1.15",
        "app/requirements.txt": "flask",
        "docs/requirements.txt": "tensorflow",
        "src/net/requirements.txt": "tensorflow==2.4.1",
    }
    found = only(tmp_path, files)
    assert found.path == "src/net/requirements.txt"
    assert [each.text for each in found.left_out] == ["app/requirements.txt"]


def test_bad_lines_and_files_do_not_stop_the_rest_and_nothing_outside_is_read(tmp_path):
    lines = [
        "-e .", "./gone", "../outside", "-r ../outside/more.txt", "-r linked.txt",
        "six==1 from https://me:hunter22@host/simple", "numpy=1.19.5",
    ]  # fmt: skip
    files = {
        "outside/more.txt": "secret",
        "p/requirements.txt": "\n".join(lines),
        "p/environment.yml": "dependencies:\n  - a\n b: [",
        "p/setup.py": "x = 1\nexec 'y'\n",
    }
    folder = write(tmp_path, files) / "p"
    for name in ("linked.txt", "Pipfile"):
        (folder / name).symlink_to(tmp_path / "outside" / "more.txt")
    (found,), problems = read_declarations(folder)
    assert texts(found.items) == ["numpy==1.19.5"]
    assert [each.reason for each in found.left_out] == [
        "the project itself",
        "a file or folder that is not there",
        "a path outside the project",
    ]
    assert [problem.cause.split()[0] for problem in problems] == [
        *(f"requirements.txt:{line}:" for line in (4, 5, 6)),
        *("environment.yml:3:", "Pipfile", "setup.py:2:"),
    ]
    assert "Python 2" in problems[-1].cause and "hunter22" not in str(problems)


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("environment.yml", ALIASES + "dependencies: *a60", "must be one line of text"),
        ("environment.yml", "#" * 300_000, "limit of 256 KB"),
        ("setup.py", "a = 'x'\n" + "a = a + a\n" * 99 + "setup(install_requires=a)", "in full"),
        ("setup.py", "def f():\n" + "  f()\n" * 30 + "setup(install_requires=f())", "in full"),
        ("Pipfile", '[packages]\nnumpy = "one"', "Pipfile:2: 'numpy one' is not a requirement"),
        ("Pipfile", '[packages]\na = {path = "./gone"}', "not there"),
        ("pyproject.toml", "[tool.black]", "names no package"),
        ("requirements.txt", "numpy=1.19.5", "is not a requirement"),
    ],
    ids=range(8),
)
def test_the_flag_refuses_a_wrong_or_oversized_file(tmp_path, name, text, cause):
    with pytest.raises(BadInput, match=cause):
        read_requirements_file(write(tmp_path, {name: text}) / name)

"""A name keeps its source. The real uv resolves, and the default index has a higher namesake."""

from dataclasses import replace
from pathlib import Path

import pytest
import tomli

from support import offline
from support.engine import make_wheel, pin, serving
from tfrecipes.knowledge.installs import lock_for
from tfrecipes.knowledge.user_requirements import install_with_requirements
from tfrecipes.model import BadInput
from tfrecipes.projects import checking, choice, needs
from tfrecipes.projects.needs import why_refused
from tfrecipes.projects.proof import Failure
from tfrecipes.projects.readers.declarations import read_requirements_file
from tfrecipes.projects.reading import read_project
from tfrecipes.projects.verdict import Verdict
from tfrecipes.projects.versions import Search
from tfrecipes.resolve.index import IndexUnreachable
from tfrecipes.resolve.request import LockRequest
from tfrecipes.resolve.resolver import Resolver
from tfrecipes.resolve.tied_indexes import TiedIndex, with_firm_ties
from tfrecipes.system.work_context import QUIET
from tfrecipes.tables import releases
from tfrecipes.tables.profiles import PROFILES

pytestmark = pytest.mark.needs("linux")
LINUX = PROFILES["linux-cpu"]
WHEEL = next(x for x in releases.cpu_wheels("linux", "x86_64") if x.version == "2.20.0")
TARGET = choice.target_on(LINUX, "3.9")
CASES = tomli.loads(Path(__file__).with_name("sources.toml").read_text())
FROM_AN_INDEX = CASES["from_an_index"]
ONLY_IN_A_FOLDER = CASES["only_in_a_folder"]
EDITABLE = CASES["editable"]
NOWHERE = CASES["nowhere"]
REASONS = {case: files.pop("reason") for case, files in NOWHERE.items()}
MEMBER = '[project]\nname = "openai"\nversion = "1.0"\n'


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("public")) as public:
        make_wheel(public.folder, "tensorflow_cpu", "2.20.0")
        for name, version in (("setuptools", "80.0"), ("openai", "1.0"), ("openai", "9.0")):
            make_wheel(public.folder, name, version)
        public.days["openai-9.0-py3-none-any.whl"] = "2020-01-01"
        make_wheel(public.folder, "other", "1.0")
        make_wheel(public.folder, "keras", "3.10.0")
        make_wheel(public.folder, "wrapper", "1.0", ["openai"])
        with serving(tmp_path_factory.mktemp("corp")) as corp:
            corp.answers_404 = True
            corp.wheel = make_wheel(corp.folder, "openai", "1.0")
            make_wheel(corp.folder, "suite", "1.0", ["openai"])
            yield public, corp


@pytest.fixture
def write(servers, tmp_path, monkeypatch):
    public, corp = servers
    offline.set_variables(monkeypatch, public.variables)
    (tmp_path / "openai").mkdir()

    def files(texts):
        folder = tmp_path / "project"
        for name, text in {"train.py": "import tensorflow, openai", **texts}.items():
            text = text.replace("CORP", corp.url).replace("PUBLIC", public.url)
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text.replace("OUTSIDE", str(tmp_path / "openai")))
        return folder

    return files


def repaired(folder):
    project = replace(read_project(folder), dated=checking.parse_date("2025"))
    index = TiedIndex(*needs.index_settings(project))
    first = choice.ranked(project, LINUX, index, tf="2.20.0", python="3.9")[0]
    return Search(project, first, WHEEL, index, Resolver("3.9", TARGET)).run()


def locked(requirements):
    install, _ = install_with_requirements(lock_for("", WHEEL, "3.9"), WHEEL, requirements)
    request = LockRequest(
        install.lock, ("tensorflow-cpu==2.20.0",), with_firm_ties(install.extra, (), QUIET)
    )
    return request.resolve(Resolver("3.9", TARGET))


def has_the_private_file(lock, corp):
    version, digest = pin(corp.wheel).split()
    return version in lock and digest in lock


@pytest.mark.slow
@pytest.mark.parametrize("case", FROM_AN_INDEX)
def test_a_file_keeps_its_index(write, servers, case):
    folder = write(FROM_AN_INDEX[case])
    requirements = read_requirements_file(folder / next(iter(FROM_AN_INDEX[case])))
    assert has_the_private_file(locked(requirements), servers[1])


@pytest.mark.slow
@pytest.mark.parametrize("case", [*FROM_AN_INDEX, *ONLY_IN_A_FOLDER])
def test_a_project_keeps_its_index(write, servers, case):
    files = {**FROM_AN_INDEX, **ONLY_IN_A_FOLDER}[case]
    if "indirect" in case:
        files = {**files, "train.py": "import tensorflow"}
    assert has_the_private_file(locked(repaired(write(files)).requirements), servers[1])


@pytest.mark.slow
def test_a_project_keeps_its_folder_of_wheels(write, servers):
    folder = write({"requirements.txt": f"--find-links {servers[1].folder}\nopenai\n"})
    assert has_the_private_file(locked(repaired(folder).requirements), servers[1])


def test_a_pin_that_only_the_namesake_meets_is_refused(write):
    file = write(ONLY_IN_A_FOLDER["moved pin"]) / "pyproject.toml"
    with pytest.raises(BadInput) as error:
        locked(read_requirements_file(file))
    assert "Change it to openai==1.0" in error.value.problems[0].fix


@pytest.mark.slow
@pytest.mark.parametrize("case", NOWHERE)
def test_a_place_that_cannot_be_used_is_not_replaced(write, case):
    files, reason = NOWHERE[case], REASONS[case]
    folder = write(files)
    assert "openai" not in locked(repaired(folder).requirements)
    missing = {"openai": Failure("openai", "No module named 'openai'")}
    assert reason in Verdict(read_project(folder), missing).problems()[0].fix


@pytest.mark.parametrize("case", ["no member", "no such index", "path in a submodule"])
def test_such_a_file_is_refused(write, case):
    files, reason = NOWHERE[case], REASONS[case]
    with pytest.raises(BadInput) as error:
        read_requirements_file(write(files) / list(files)[-1])
    assert reason in str(error.value.problems)


@pytest.mark.parametrize("case", EDITABLE)
def test_an_editable_folder_stays_one(write, case):
    folder = write({**EDITABLE[case], "libs/ai/pyproject.toml": MEMBER})
    of_folder = needs.needs_of(read_project(folder), TARGET).requirements
    of_file = read_requirements_file(folder / next(iter(EDITABLE[case])))
    for requirements in (of_folder, of_file):
        install, _ = install_with_requirements(lock_for("", WHEEL, "3.9"), WHEEL, requirements)
        lines = [x.text.partition(" ;")[0] for x in install.extra.items if x.name == "openai"]
        assert lines == [f"-e {(folder / 'libs/ai').as_uri()}"]


def test_an_index_that_refuses_is_not_replaced(write, servers, monkeypatch):
    monkeypatch.setattr(servers[1], "password", "unknown")
    with pytest.raises(IndexUnreachable) as error:
        repaired(write(ONLY_IN_A_FOLDER["README"]))
    assert "README.md:1 names that index" in error.value.problems[-1].cause


def test_a_dependency_link_is_the_place_of_its_package(write):
    link = "git+https://localhost/ai.git"
    call = f"setup(install_requires=['openai>=1'], dependency_links=['{link}#egg=openai-1.0'])"
    requirements = read_requirements_file(write({"setup.py": call}) / "setup.py")
    assert [line.text for line in requirements.items] == [f"openai @ {link}"]


@pytest.mark.slow
def test_a_lock_of_thousands_keeps_its_pins(write):
    files = "".join(f'{{file = "{n}.whl", hash = "sha256:{"0" * 64}"}},\n' for n in range(40))
    names = [*(f"p{number}" for number in range(2600)), "tensorflow"]
    entry = '[[package]]\nname = "{}"\nversion = "2.4.1"\nfiles = [{}]\n'
    project = read_project(write({"poetry.lock": "".join(entry.format(x, files) for x in names)}))
    assert not project.problems
    assert needs.needs_of(project, TARGET).tensorflow[0].text == "tensorflow==2.4.1"


@pytest.mark.parametrize("place", ["-e ../openai", "/src/openai/", "dist/openai-1.0.tar.gz"])
def test_an_import_that_a_command_installs_from_a_path_is_not_added(write, place):
    files = {"train.py": "import tensorflow, openai", "Dockerfile": f"RUN pip install {place}"}
    assert "a path on the author's machine" in why_refused(read_project(write(files)), "openai")

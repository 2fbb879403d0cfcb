"""Which release, Python and bounds a request gets."""

from dataclasses import replace

import pytest

from support.engine import choose_recipe
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.knowledge.choice import Candidate, best
from tfrecipes.model import BadInput, Install, Python, Requirement, minor
from tfrecipes.resolve.requirements import read_requirements
from tfrecipes.tables import releases
from tfrecipes.tables.profiles import PROFILES

LINUX = PROFILES["linux-cpu"]


def having(*pythons):
    return replace(LINUX, pythons=tuple(Python(f"{x}.5", f"/bin/{x}", "x86_64") for x in pythons))


def plan_of(machine=LINUX, **options):
    return catalogue().plan("install-cpu", machine, options)


def install_of(machine=LINUX, **options):
    return next(x for x in plan_of(machine, **options).actions() if isinstance(x, Install))


def chosen(machine=LINUX, **options):
    lock = install_of(machine, **options).lock
    return lock.bounds[0].text, lock.python


@pytest.fixture
def file(tmp_path):
    def write(*lines):
        (tmp_path / "r.txt").write_text("\n".join(lines))
        return read_requirements(tmp_path / "r.txt")

    return write


@pytest.mark.parametrize(
    ("pythons", "tf", "python"),
    [
        (["3.7"], "2.11.0", "3.7"),
        (["3.7", "3.8"], "2.13.1", "3.8"),
        (["3.7", "3.8", "3.9"], "2.20.0", "3.9"),
        (["3.9", "3.12", "3.13"], "2.22.0", "3.12"),
        (["3.14"], "2.22.0", "3.14"),
        ([], "2.22.0", "3.12"),
    ],
)
def test_no_flags_give_the_newest_release_for_an_installed_python(pythons, tf, python):
    assert chosen(having(*pythons)) == (f"tensorflow-cpu=={tf}", python)


def test_an_old_glibc_gets_the_newest_release_that_runs_on_it():
    assert chosen(replace(having("3.9", "3.12"), glibc="2.17"))[0] == "tensorflow-cpu==2.20.0"


@pytest.mark.parametrize("name", releases.minors())
def test_every_minor_gets_a_shipped_lock(name):
    lock = install_of(tf=name).lock
    assert lock in catalogue().recipes["install-cpu"].locks
    assert minor(lock.label) == f"tf{name}"


def test_every_patch_release_gets_itself_and_a_python_that_suits_it():
    for version in releases.versions():
        pin, python = chosen(tf=version)
        assert pin.endswith(f"=={version}")
        assert python in releases.pythons(version)


@pytest.mark.parametrize(
    ("profile", "tf", "pin"),
    [
        ("linux-cpu", "2.0", "tensorflow==2.0.4"),
        ("linux-cpu", "v2.1.x", "tensorflow-cpu==2.1.0"),
        ("linux-arm64", "2.13", "tensorflow-cpu-aws==2.13.1"),
        ("m1", "2.12", "tensorflow-macos==2.12.0"),
        ("intel-mac", "2", "tensorflow-cpu==2.16.2"),
        ("high-sierra-cuda", "", "tensorflow-cpu==2.7.4"),
    ],
)
def test_the_package_that_holds_the_binaries(profile, tf, pin):
    assert chosen(PROFILES[profile], tf=tf)[0] == pin


@pytest.mark.parametrize("profile", ["linux-cpu", "linux-nvidia"])
@pytest.mark.parametrize(
    ("options", "cause", "fix"),
    [
        ({"tf": "9.9"}, "'9.9' is not a TensorFlow release", "1.15, 2.0, 2.1"),
        ({"tf": "2.4.9"}, "'2.4.9' is not a TensorFlow release", "2.4.3, 2.4.4."),
        ({"python": "3.6"}, "Python '3.6'", "3.7, 3.8, 3.9"),
        (
            {"tf": "2.4", "python": "3.12"},
            "TensorFlow has no wheel",
            "3.7, 3.8; or --tf from: 2.16",
        ),
        ({"tf": "2.11.1", "python": "3.7"}, "no wheel", "--tf from: 2.11.0."),
    ],
)
def test_bad_flags_get_the_valid_choices(profile, options, cause, fix):
    with pytest.raises(BadInput, match=cause) as caught:
        choose_recipe(PROFILES[profile], options)
    assert fix in caught.value.problems[0].fix


@pytest.mark.parametrize(
    ("tf", "nearest"),
    [
        ("1.12.0", "1.13.2"),
        ("0.12", "1.13.2"),
        ("1.15.1", "1.15.2"),
        ("2.0.0rc1", "2.0.0"),
        ("v2.0.0-beta1", "2.0.0"),
        ("2.0.0a0", "2.0.0"),
        ("2.16.0", "2.16.1"),
    ],
)
def test_a_release_that_we_cannot_install_gets_the_nearest(file, tf, nearest):
    assert chosen(tf=tf)[0].endswith(f"=={nearest}")
    assert f"nearest release, {nearest}." in plan_of(tf=tf).notes[0]
    with pytest.raises(BadInput, match="matches no TensorFlow") as caught:
        plan_of(requirements=file(f"tensorflow-gpu=={tf}"))
    fix = caught.value.problems[0].fix
    assert f"tensorflow-gpu=={nearest}." in fix and "tfrecipes setup --project DIR" in fix


@pytest.mark.parametrize(
    ("profile", "recipe", "package"),
    [
        ("linux-cpu", "install-cpu", "tensorflow"),
        ("linux-arm64", "install-cpu", "tensorflow"),
        ("m1", "install-cpu", "tensorflow"),
        ("linux-nvidia", "install-cuda", "tensorflow[and-cuda]"),
    ],
)
def test_a_newer_release_is_planned_like_the_last_and_marked_untested(profile, recipe, package):
    assert choose_recipe(PROFILES[profile], {"tf": "2.99"}) == recipe
    plan = catalogue().plan(recipe, PROFILES[profile], {"tf": "2.99"})
    lock = next(x for x in plan.actions() if isinstance(x, Install)).lock
    assert lock.bounds[0].text == f"{package}==2.99.0"
    assert "untested" in plan.notes[0]


def test_a_newer_release_is_refused_where_the_wheels_have_ended():
    with pytest.raises(BadInput, match=r"no wheel for --tf 2\.99"):
        plan_of(PROFILES["intel-mac"], tf="2.99")


@pytest.mark.parametrize(
    ("line", "pin"),
    [
        ("tensorflow-cpu==2.99.1", "tensorflow==2.99.1"),
        ("tensorflow==2.99.*", "tensorflow==2.99.0"),
        ("tensorflow==2.99.0-rc1", "tensorflow==2.99.0rc1"),
        ("tensorflow>=2.98,<=2.99", "tensorflow==2.98.0"),
        ("tensorflow>=2.22,<=2.99", "tensorflow-cpu==2.22.0"),
    ],
)
def test_a_file_gets_a_newer_release_only_if_it_allows_no_other(file, line, pin):
    assert chosen(requirements=file(line))[0] == pin


def test_bad_input_is_refused_before_anything_changes(cli, home):
    done = cli("setup", "--tf", "2.4", "--python", "3.12")
    assert (done.returncode, done.stderr.count("error:")) == (2, 1)
    assert not home.exists()


@pytest.mark.parametrize(
    ("lines", "tf", "python"),
    [
        (["tensorflow-gpu==2.3.0"], "2.3.0", "3.8"),
        (["Tensorflow>=2.4,<2.6"], "2.5.3", "3.8"),
        (["tensorflow~=2.8.0"], "2.8.4", "3.9"),
        (["tensorflow==2.4"], "2.4.0", "3.8"),
        (["tensorflow-intel==2.12.0", "tensorflow==2.12.0"], "2.12.0", "3.11"),
        (["tensorflow==2.9.1; os_name=='nt'", "tensorflow==2.7.4; os_name!='nt'"], "2.7.4", "3.9"),
        (["tensorflow==2.3.4", "pandas==0.24.2"], "2.3.4", "3.7"),
        (["tensorflow", "numpy==1.18.5"], "2.3.4", "3.8"),
        (["keras==2.9.0"], "2.9.3", "3.9"),
        (["tqdm"], "2.22.0", "3.12"),
    ],
)
def test_a_file_chooses_the_release_and_the_python(file, lines, tf, python):
    assert chosen(requirements=file(*lines)) == (f"tensorflow-cpu=={tf}", python)


@pytest.mark.parametrize(
    ("lines", "tf", "cause"),
    [
        (["tensorflow==1.12.0"], "", r"r.txt:1\) matches no TensorFlow release"),
        (["tensorflow==2.3.0", "tensorflow-gpu==2.4.0"], "", "r.txt:1.*r.txt:2"),
        (["tensorflow==2.3.0"], "2.4", "--tf 2.4 and tensorflow==2.3.0"),
        (["tensorflow @ http://127.0.0.1/tf.whl"], "", "names no release"),
    ],
)
def test_a_file_that_names_no_single_release(file, lines, tf, cause):
    with pytest.raises(BadInput, match=cause):
        plan_of(requirements=file(*lines), tf=tf)


def test_a_release_that_the_file_leaves_open_is_named_in_a_note(file):
    assert "no release, so it is 2.22.0" in plan_of(requirements=file("tensorflow")).notes[0]
    assert not plan_of(requirements=file("tensorflow"), tf="2.20").notes


def test_what_belongs_to_another_system_is_left_out_with_a_note(file):
    lines = ("tensorflow==2.5.3", "pywin32==300", "mkl-fft", "keras", "sklearn==0.0", "tqdm")
    kept = install_of(requirements=file(*lines)).extra.items
    assert [line.text for line in kept] == ["tensorflow==2.5.3", "scikit-learn", "tqdm"]
    notes = " ".join(plan_of(requirements=file(*lines)).notes)
    assert all(name in notes for name in ("pywin32", "mkl-fft", "keras-nightly", "sklearn"))


@pytest.mark.parametrize(
    ("line", "yields"),
    [
        ("tensorflow-addons", False),
        ("tensorflow-addons>=0.10", False),
        ("tensorflow-addons>=0.14", True),
        ("tensorflow-addons==0.13.0", True),
    ],
)
def test_a_preference_yields_only_to_a_line_that_excludes_it(file, line, yields):
    asked = file("tensorflow==2.4.1", line)
    bounds = [bound.text for bound in install_of(requirements=asked).lock.bounds]
    assert ("tensorflow-addons<0.13" not in bounds) == yields
    assert any("suits better" in note for note in plan_of(requirements=asked).notes) == yields
    assert "numpy<1.20" in bounds


@pytest.mark.parametrize(
    ("theirs", "clash"),
    [
        *((x, False) for x in ("", "==2.6.*", ">2.6", "~=2.1", "!=2.6", "<=2.6", "==2.6.1+a")),
        *((x, True) for x in ("==2.7.0", "<2.6", ">=2.7", "~=2.4.0", "==3.*", "===x")),
    ],
)
def test_clashes(theirs, clash):
    assert (
        Requirement("keras", f"keras{theirs}", "").clashes_with(Requirement.of("keras>=2.6,<2.7"))
        == clash
    )


@pytest.mark.parametrize(("line", "held_back"), [("numpy==1.26.4", True), ("numpy==2.0.2", False)])
def test_numpy_1_gets_a_keras_that_can_save_with_it(file, line, held_back):
    bounds = install_of(requirements=file("tensorflow==2.18.1", line)).lock.bounds
    assert ("keras<3.16" in [bound.text for bound in bounds]) == held_back


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        *((x, False) for x in ("tqdm", "keras", "keras>=3.10", "keras==3.15.1", "keras>3.16.0")),
        *((x, True) for x in ("keras==3.16.0", "keras==3.16.*", "keras>=3.16", "keras~=3.16.0")),
    ],
)
def test_only_a_users_pin_gets_the_keras_that_does_not_shuffle(file, line, kept):
    asked = file("tensorflow==2.22.0", line)
    bounds = [bound.text for bound in install_of(requirements=asked).lock.bounds]
    warned = any("does not shuffle" in note for note in plan_of(requirements=asked).notes)
    assert ("keras!=3.16.0" not in bounds, warned) == (kept, kept)


def test_a_marker_may_name_the_release_for_only_some_pythons(file):
    lines = file('tensorflow==2.4.1; python_version < "3.9"')
    machine = having("3.8", "3.12")
    assert chosen(machine, requirements=lines) == chosen(machine, tf="2.4.1")


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ({"runs": False}, {"drives_gpu": False}),
        ({"unsuitable_pins": 3}, {"runs": False}),
        ({}, {"unsuitable_pins": 1, "python_is_installed": True}),
        ({"python_is_installed": True}, {"lock_position": 0}),
        ({"lock_position": 5}, {}),
    ],
)
def test_a_weightier_fact_wins_over_a_newer_release(older, newer):
    winner = Candidate("2.4.1", "3.8", **older)
    assert best([Candidate("2.10.0", "3.9", **newer), winner]) == winner


def test_a_requested_range_gets_its_newest_minor_even_without_a_lock_or_a_python():
    ready = Candidate("2.9.3", "3.8", is_requested=True, lock_position=0, python_is_installed=True)
    newest = Candidate("2.10.0", "3.9", is_requested=True)
    assert best([ready, newest]) == newest

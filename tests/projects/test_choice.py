"""Which release and Python a project gets, by the real tables."""

import json
from dataclasses import replace
from datetime import date

import pytest

from tfrecipes.model import BadInput
from tfrecipes.projects import checking, choice, foresight, reasons
from tfrecipes.projects.needs import needs_of, unknown_imports
from tfrecipes.projects.reading import read_project
from tfrecipes.system.work_context import QUIET
from tfrecipes.tables.profiles import PROFILES

LINUX = PROFILES["linux-cpu"]
KERAS = "import tensorflow as tf\ntf.keras.layers.Dense(1)\n"
SESSION = "import tensorflow as tf\ntf.Session()\n"


@pytest.fixture
def project(tmp_path):
    def make(day="", code=KERAS, **files):
        for name, text in {"train_py": code, **files}.items():
            (tmp_path / ".".join(name.rsplit("_", 1))).write_text(text)
        return replace(read_project(tmp_path), dated=checking.parse_date(day) if day else None)

    return make


def best(project, **flags):
    first = choice.ranked(project, LINUX, None, **flags)[0]
    return first.release, first.python


@pytest.mark.parametrize(
    ("day", "code", "requirements", "expected"),
    [
        ("2021-07-11", KERAS, "tensorflow", ("2.5.0", "3.8")),
        ("2021-07-11", SESSION, "tensorflow", ("1.15.5", "3.7")),
        ("2021-07-11", KERAS, "tensorflow-gpu==2.3.1", ("2.3.1", "3.8")),
        ("2021-07-11", KERAS, "tensorflow>=2.1,<2.3", ("2.2.3", "3.8")),
        ("2017-03-01", SESSION, "numpy", ("1.13.1", "3.7")),
        ("2024-12-01", "from keras.layers.core import Dense", "keras", ("2.12.1", "3.11")),
        ("2023-01-01", KERAS, "keras==2.2.4", ("1.15.5", "3.7")),
        ("2023-01-01", KERAS, "tensorflow-text==2.6.0", ("2.6.5", "3.9")),
        ("2018-12-01", SESSION, "tensorflow==1.12.0", ("1.13.1", "3.7")),
        ("2018-12-01", "from tensorflow.nn import swish", "tensorflow==1.4", ("1.13.1", "3.7")),
        ("2019-09-01", KERAS, "tensorflow==2.0.0rc1", ("2.0.0", "3.7")),
        ("2020-04-01", KERAS, "tf-nightly==2.2.0.dev20200301", ("2.2.0", "3.7")),
    ],
)
def test_pins_come_first_then_names_then_the_date(project, day, code, requirements, expected):
    assert best(project(day, code, requirements_txt=requirements)) == expected


def test_flags_outweigh_the_projects_pins_and_the_change_is_named(project):
    pinned = project("2020-01-01", requirements_txt="tensorflow==2.0.0")
    first = choice.ranked(pinned, LINUX, None, tf="2.9.3", python="3.9")[0]
    assert (first.release, first.python) == ("2.9.3", "3.9")
    (change,) = reasons.release_changes(first, first, "2.9.3", "3.9")
    assert "tensorflow==2.0.0 (requirements.txt:1) to 2.9.3" in change.text


def test_prose_comes_after_the_date_and_a_command_before_the_names(project):
    readme = "Tested with TensorFlow 2.3.0 and Python 3.7.\n"
    assert best(project("", README_md=readme)) == ("2.3.0", "3.7")
    assert (
        best(project("2024-01-01", README_md="The paper used TensorFlow 1.6.\n"))[0][:4] == "2.15"
    )
    command = "```\npip install tensorflow==2.3.0\n```\n"
    stray = f"{KERAS}def unused():\n  tf.log(1)\n"
    assert best(project("2024-01-01", stray, README_md=command))[0] == "2.3.0"
    pinned = project("2024-01-01", README_md=command, requirements_txt="tensorflow==2.13.1")
    assert best(pinned)[0] == "2.13.1"


def test_a_side_file_moves_no_release(project):
    old = json.dumps(
        {"cells": [{"cell_type": "code", "source": f"%tensorflow_version 1.x\n{SESSION}"}]}
    )
    found = project("2024-01-20", f"{KERAS}model.fit()", demo_ipynb=old)
    assert best(found)[0].startswith("2.15")


def test_a_side_notebooks_pin_moves_no_release(project):
    demo = json.dumps({"cells": [{"cell_type": "code", "source": "!pip install numpy==1.18.5"}]})
    found = project("2024-01-20", f"import numpy\n{KERAS}model.fit()", demo_ipynb=demo)
    assert best(found)[0].startswith("2.15")


def test_code_that_asks_for_keras_2_has_its_names(project):
    code = "os.environ['TF_USE_LEGACY_KERAS'] = '1'\n"
    code += "from tensorflow.keras.layers import LocallyConnected1D"
    assert best(project("2025-01-01", code, requirements_txt="tensorflow==2.17.0"))[0] == "2.17.0"


def test_code_that_reads_tensors_is_not_sent_to_tensorflow_1_by_a_stray_name(project):
    code = f"{KERAS}tf.random.set_seed(1)\nx.numpy()\ndef unused():\n  tf.log(1)\n"
    assert best(project("2019-09-01", code))[0] == "2.0.0"


@pytest.mark.parametrize(
    ("freeze", "release"),
    [
        ("tensorflow==2.4.0 tensorboard==2.0.0 tensorflow-estimator==2.0.0 gast==0.2.2", "2.0"),
        ("tensorflow==2.4.0 tensorboard==2.4.0 tensorflow-estimator==2.0.0", "2.4"),
    ],
)
def test_a_lone_update_yields_to_the_rest_of_a_freeze(project, freeze, release):
    found = project("2021-01-01", requirements_txt=freeze.replace(" ", "\n"))
    assert best(found)[0].startswith(f"{release}.")


def test_a_readme_that_cannot_be_followed_leaves_the_choice_to_the_date(project):
    stale = {"README_md": "It began on TensorFlow 1.15.\n", "requirements_txt": "tensorflow>=2.4"}
    assert best(project("2022-12-02", **stale))[0] == "2.11.0"


def test_a_declared_python_limits_the_release(project):
    conda = "dependencies:\n- python=3.7\n- tensorflow\n"
    assert best(project("2024-01-01", environment_yml=conda)) == ("2.11.0", "3.7")


def test_a_pin_yields_only_to_code_that_cannot_run_on_it(project):
    pin = "tensorflow==2.11.1"
    assert best(project("2023-04-01", SESSION, requirements_txt=pin))[0] == "1.15.5"
    stray = f"{KERAS}def unused():\n  tf.Session()\n"
    assert best(project("2023-04-01", stray, requirements_txt=pin))[0] == "2.11.1"


def test_another_release_is_never_tried_against_a_pin_for_a_packages_fault(project):
    every = choice.ranked(project("2024-04-01", requirements_txt="tensorflow==2.12.1"), LINUX, None)
    assert choice.after(every[:1], every, keep_pins=True) == []
    assert choice.after(every[:1], every, keep_pins=False)


def test_after_keras_3_comes_keras_2_and_not_the_next_minor(project):
    every = choice.ranked(project("2025-04-01"), LINUX, None)
    second = choice.after(every[:1], every, keep_pins=True)[0]
    third = choice.after([every[0], second], every, keep_pins=True)[0]
    assert [x.release for x in (every[0], second, third)] == ["2.19.0", "2.15.1", "2.10.1"]


def test_the_reason_names_what_a_later_release_lacks(project):
    old = project("2021-07-11", SESSION)
    every = choice.ranked(old, LINUX, None)
    assert "tensorflow.Session (train.py:2), which 2.5" in reasons.release_reason(
        old, every[0], every, ""
    )


@pytest.mark.parametrize(
    ("day", "files", "reason"),
    [
        ("2021-07-11", {}, "Of the releases that fit, it was the newest on 2021-07-11."),
        (
            "2021-07-11",
            {"README_md": "It uses TensorFlow 2.5."},
            "Of the releases that fit, it was the newest on 2021-07-11.",
        ),
        ("", {"README_md": "It uses TensorFlow 2.5."}, "README.md:1 mentions tensorflow==2.5.*."),
        (
            "2024-01-01",
            {"requirements_txt": "tensorflow==2.5.0"},
            "The project asks for tensorflow==2.5.0 (requirements.txt:1).",
        ),
    ],
)
def test_the_reason_is_the_one_that_decided(project, day, files, reason):
    found = project(day, **files)
    every = choice.ranked(found, LINUX, None)
    assert reasons.release_reason(found, every[0], every, "") == reason


def test_an_install_command_explains_an_import_that_the_table_lacks(project):
    found = project("", "import tensorflow, raretool", README_md="`pip install rare-tool==3 other`")
    needs = needs_of(found, choice.target_on(LINUX, "3.8"))
    assert [line.text for line in needs.undeclared] == ["rare-tool==3"]


def test_only_known_and_needed_imports_are_added(project):
    code = (
        "import tensorflow, yaml, helper, made_up_name, cv2, h5py\n"
        "try:\n    import pandas\nexcept ImportError:\n    pass\n"
    )
    found = project("", code, helper_py="", requirements_txt="opencv-contrib-python\npywin32==227")
    needs = needs_of(found, choice.target_on(LINUX, "3.8"))
    assert {line.name for line in needs.undeclared} == {"pyyaml", "h5py"}
    assert [use.name for use in unknown_imports(found, needs)] == ["made_up_name"]
    assert [(x.kind, x.package) for x in needs.changes] == [("left-out", "pywin32")]


def test_the_test_runner_of_the_proof_is_installed(project):
    target = choice.target_on(LINUX, "3.8")
    for command, added in (("python -m pytest -q", ["pytest"]), ("python pytest_like.py", [])):
        needs = needs_of(checking.with_flags(project(), None, command), target)
        assert [line.name for line in needs.undeclared] == added


def test_a_folder_without_tensorflow_or_in_python_2_is_refused(project):
    with pytest.raises(BadInput, match="imports or requires TensorFlow"):
        checking.require_tensorflow(
            project(code="import json"), choice.target_on(LINUX, "3.9"), QUIET
        )
    with pytest.raises(BadInput, match=r"train\.py is Python 2 code"):
        foresight.refuse_python2(project(code="import tensorflow\nprint 'hello'\n"))
    foresight.refuse_python2(project(code=f"{KERAS}m.fit()", plot_py="print 'hello'"))


@pytest.mark.parametrize(
    ("text", "day"),
    [
        ("2020-05-31", date(2020, 5, 31)),
        (" 2020/2/3 ", date(2020, 2, 3)),
        ("2020-02", date(2020, 2, 29)),
        ("2019", date(2019, 12, 31)),
        ("2020-05-31T10:00:00Z", date(2020, 5, 31)),
    ],
)
def test_dates_as_people_type_them(text, day):
    assert checking.parse_date(text).day == day


@pytest.mark.parametrize(
    "text", ["yesterday", "2020-13", "2020-02-30", "31.05.2020", "0000", "9999"]
)
def test_a_date_that_is_none_is_refused(text):
    with pytest.raises(BadInput, match="--date"):
        checking.parse_date(text)

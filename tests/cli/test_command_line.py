import sys

import pytest

from support.program import ROOT

INVOKE = (sys.executable, "-m", "invoke", "--search-root", ROOT)
BOTH = pytest.mark.parametrize("program", [None, INVOKE], ids=["tfrecipes", "invoke"])


@BOTH
def test_every_step_is_a_task_with_flags_and_help(cli, program):
    listing = cli("--list", program=program).stdout
    assert all(name in listing for name in ("setup", "install-cpu.env", "build-m1.configure"))
    help = cli("install-cpu.env", "--help", program=program).stdout
    assert all(flag in help for flag in ("--tf", "--python", "--env", "--plan", "--json"))


@BOTH
def test_dry_means_plan_and_changes_nothing(cli, program, home):
    done = cli("--dry", "install-cpu", "--tf", "2.16.2", "--python", "3.9", program=program)
    assert "--require-hashes" in done.stdout
    assert "tf2.16.2-py3.9" in done.stdout
    assert not home.exists()


@BOTH
def test_steps_of_one_name_in_two_recipes_both_run(cli, program):
    flags = ("--machine", "linux-nvidia")
    done = cli("install-cpu.env", *flags, "install-cuda.env", *flags, program=program)
    assert "Plan of install-cpu" in done.stdout
    assert "Plan of install-cuda" in done.stdout


@BOTH
def test_an_optional_word_is_taken_or_left(cli, program, tmp_path):
    line = "TypeError: Descriptors cannot be created directly.\n"
    (tmp_path / "log").write_text(line)
    named = cli("diagnose", "--json", tmp_path / "log", program=program)
    piped = cli("diagnose", "--json", stdin=line, program=program)
    assert named.json["findings"][0]["kind"] == piped.json["findings"][0]["kind"]


@BOTH
@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("setup --pyton 3.9", "Did you mean --python?"),
        ("setpu", "Did you mean setup?"),
        ("install-cpu.nope", "install-cpu.install"),
        ("setup smoek", "Did you mean smoke?"),
        ("setup 2.4 2.5", "There is no task 2.5"),
        ("setup 2.4 --tf 2.5", "two values for --tf"),
        ("help setpu", "Did you mean setup?"),
        ("tune --plan", "Unless you pass --apply, tune leaves the environment as it is"),
        ("setup --tf", "--tf needs a value"),
        ("setup --model resnet", "mlp, mlp-dropout, cnn"),
        ("build-old-cpu --jobs abc", "whole number"),
    ],
)
def test_a_wrong_command_line_is_bad_input(cli, program, words, said):
    done = cli(*words.split(), "--json", program=program)
    assert (done.returncode, done.json["ok"]) == (2, False)
    assert said in done.stderr


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("setup --tf 7.1 --machine linux-cpu", "2.20"),
        ("setup --python 2.7", "3.9"),
        ("setup --tf 2.1 --python 3.9 --machine linux-cpu", "3.7"),
        ("setup --env a:b", "cannot be an environment's name"),
        ("smoke --env nope", "Make one with `setup`"),
        ("setup --machine pdp-11", "xeon-x5670"),
        ("setup --requirements /no/such.txt", "/no/such.txt"),
    ],
)
def test_a_wrong_value_is_refused_with_the_choices_before_anything_is_made(cli, home, words, said):
    done = cli(*words.split())
    assert done.returncode == 2
    assert said in done.stderr
    assert done.stderr.count("error:") == 1
    assert not list(home.glob("store/*"))


def test_no_gpu_chooses_the_cpu_recipe(cli):
    def chosen(*flags):
        return cli("setup", "--machine", "linux-nvidia", "--json", *flags).json["recipe"]

    assert (chosen(), chosen("--no-gpu")) == ("install-cuda", "install-cpu")


def test_list_gives_evidence_and_fit(cli):
    recipes = {
        each["name"]: each for each in cli("list", "--machine", "m1", "--json").json["recipes"]
    }
    assert recipes["install-metal"]["fits"]
    assert not recipes["install-cuda"]["fits"]
    assert recipes["install-cpu"]["evidence"] == "ran"


def test_listing_imports_nothing_heavy(cli, recipe):
    def heavy_imports():
        done = cli("--list", program=(sys.executable, "-X", "importtime", "-m", "tfrecipes"))
        assert "build-m1.configure" in done.stdout
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        return imported & {"rich", "rattler", "virtualenv", "iced_x86", "numpy", "tensorflow"}

    assert heavy_imports() == set()
    file = recipe("heavy", "Step('look', 'x', ())") / "recipe.py"
    file.write_text(f"{file.read_text()}\nimport rich\n")
    assert heavy_imports() == {"rich"}


def test_shell_completion_offers_tasks_and_flags(cli):
    assert "complete -F" in cli("--print-completion-script", "bash").stdout
    assert "build-m1.numpy" in cli("--complete", "--", "tfrecipes", "bui").stdout.split()
    assert "--python" in cli("--complete", "--", "tfrecipes", "setup", "--").stdout.split()

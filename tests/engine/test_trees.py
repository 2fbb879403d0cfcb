"""Copying and patching a source tree, through the real `.patch` step."""

import subprocess

import pytest

from support.bazel import miniature_copy, snapshot

pytestmark = pytest.mark.needs("git")

ADD_A_LINE = """\
--- a/tensorflow/BUILD
+++ b/tensorflow/BUILD
@@ -1 +1,2 @@
 exports_files(["__init__.py"])
+# 补丁
"""
PATCHED = 'exports_files(["__init__.py"])\n# 补丁\n'


@pytest.fixture
def source(tmp_path):
    return miniature_copy(tmp_path / "source")


@pytest.fixture
def tree(home):
    return home / "work/build-old-cpu-py3.7/tree"


@pytest.fixture
def patch(cli, source, tmp_path):
    def run(content=ADD_A_LINE):
        data = content.encode() if isinstance(content, str) else content
        (tmp_path / "my fix.patch").write_bytes(data)
        flags = ("--source", source, "--patch", "my fix.patch")
        return cli("build-old-cpu.patch", *flags, cwd=tmp_path)

    return run


def test_patching_is_idempotent_and_follows_its_inputs(patch, source, tree):
    before = snapshot(source)
    assert patch().returncode == 0
    once = snapshot(tree)
    assert patch().returncode == 0
    assert snapshot(tree) == once
    assert snapshot(source) == before
    assert (tree / "tensorflow/BUILD").read_text() == PATCHED

    (source / "tools/BUILD").unlink()
    assert patch(ADD_A_LINE.replace("补丁", "other")).returncode == 0
    assert (tree / "tensorflow/BUILD").read_text() == PATCHED.replace("补丁", "other")
    assert not (tree / "tools/BUILD").exists()


def test_a_damaged_copy_is_made_again(patch, tree):
    patch()
    (tree / "tensorflow/BUILD").write_text("damaged")
    assert patch().returncode == 0
    assert (tree / "tensorflow/BUILD").read_text() == PATCHED


def test_a_patch_that_the_source_holds_is_passed_over(patch, source, tree):
    (source / "tensorflow/BUILD").write_text(PATCHED)
    done = patch()
    assert "already holds my fix.patch" in done.stderr
    assert (tree / "tensorflow/BUILD").read_text() == PATCHED


@pytest.mark.parametrize(
    "content",
    [
        ADD_A_LINE.encode("utf-8-sig"),
        ADD_A_LINE.replace("\n", "\r\n").encode(),
        ADD_A_LINE.replace("\n", "\r\n").encode("utf-16"),
        ADD_A_LINE.rstrip("\n").encode(),
        ADD_A_LINE.replace(" a/", " ").replace(" b/", " ").encode(),
    ],
    ids=["bom", "crlf", "utf-16", "no-last-newline", "no-prefix"],
)
def test_a_patch_reads_the_same_however_it_was_saved(patch, tree, content):
    assert patch(content).returncode == 0
    assert (tree / "tensorflow/BUILD").read_bytes() == PATCHED.encode()


@pytest.mark.parametrize(
    ("content", "status", "words"),
    [
        (ADD_A_LINE.replace("exports", "imports"), 1, "does not apply to tensorflow/BUILD"),
        (ADD_A_LINE.replace("BUILD", "GONE"), 1, "does not apply to tensorflow/GONE"),
        ("<html>Not found</html>", 2, "not a unified diff"),
    ],
)
def test_a_patch_that_does_not_apply_names_the_file(patch, content, status, words):
    done = patch(content)
    assert done.returncode == status
    assert words in done.stderr
    assert "my fix.patch" in done.stderr
    assert patch().returncode == 0


def test_a_home_inside_a_git_repository_is_still_patched(patch, home, tree):
    subprocess.run(["git", "init", "-q", home.parent], check=True)
    patch()
    assert (tree / "tensorflow/BUILD").read_text() == PATCHED


def test_the_users_own_build_and_links_are_kept_out_of_the_copy(patch, source, tree, tmp_path):
    (source / ".tf_configure.bazelrc").write_text("build --copt=-march=native")
    (source / ".bazelrc.user").write_text("build --copt=-march=native")
    (source / "bazel-bin").symlink_to(tmp_path)
    (source / "link").symlink_to(source / "tools")
    (source / "tensorflow/BUILD").chmod(0o444)
    assert patch().returncode == 0
    names = {path.name for path in tree.iterdir()}
    assert not names & {".tf_configure.bazelrc", ".bazelrc.user", "bazel-bin"}
    assert (tree / "link").resolve() == tree / "tools"


def test_a_source_that_holds_the_home_is_refused(cli, source):
    done = cli("build-old-cpu.patch", "--source", source, env={"TFRECIPES_HOME": source / "home"})
    assert done.returncode == 2
    assert "overlaps" in done.stderr

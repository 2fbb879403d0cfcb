"""Making the patched copy of the source that a build runs in."""

from __future__ import annotations

import os
import re
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from tfrecipes.engine.actions.dispatch import perform
from tfrecipes.engine.execution import Execution
from tfrecipes.model import BadInput, StepFailed
from tfrecipes.model.bazel import BAZELRC, PatchedTree
from tfrecipes.system import process
from tfrecipes.system.stamps import Stamp
from tfrecipes.system.storage import file_sha256, key_of
from tfrecipes.system.text import read_text
from tfrecipes.system.work_context import WorkContext

#: What version control, Python, `configure` and the user's own builds add to a tree.
_NOT_SOURCE = frozenset({".git", "__pycache__", BAZELRC, ".bazelrc.user", "python_bin_path.sh"})
_MAX_PATCH_KB = 16 * 1024


@perform.register
def _patched_tree(action: PatchedTree, run: Execution) -> None:
    source = run.path(action.source).resolve()
    into = run.path(action.into).resolve()
    if into.is_relative_to(source) or source.is_relative_to(into):
        raise BadInput(
            f"The source {source} overlaps the build's own folder {into}.",
            "Keep the source and TFRECIPES_HOME apart.",
        )
    hashes = []
    for patch in action.patches:
        file = run.path(patch.file).absolute()
        if not file.is_file():
            raise BadInput(f"There is no patch file {file}.", "Check the path.")
        sha256 = file_sha256(file)
        run.record_hash(file, sha256)
        hashes.append((sha256, patch.appended_to))

    key = key_of(fingerprint(source), hashes)
    stamp = Stamp(into.with_name(f"{into.name}.json"), key=key)
    if into.is_dir() and stamp.matches(tree=fingerprint(into)):
        return

    stamp.clear()
    if into.exists():
        shutil.rmtree(into)
    run.ctx.reporter.status(f"Copying {source}")
    copy_tree(source, into)
    for patch in action.patches:
        file = run.path(patch.file).absolute()
        if patch.appended_to:
            changed = append_patch(file, into, patch.appended_to)
        else:
            changed = apply_patch(file, into, run.ctx)
        if not changed:
            run.ctx.reporter.note(f"The source already holds {file.name}.")
    stamp.write(tree=fingerprint(into))


def _entries(root: Path, inside: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Yield each path in a tree, a folder before its content, without following links."""
    with os.scandir(root / inside) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name in _NOT_SOURCE:
            continue
        # Bazel leaves links to its outputs, such as bazel-bin, at the top of a tree.
        if not inside and entry.name.startswith("bazel-") and entry.is_symlink():
            continue
        name = os.path.join(inside, entry.name)
        status = entry.stat(follow_symlinks=False)
        yield name, status
        if stat.S_ISDIR(status.st_mode):
            yield from _entries(root, name)


def fingerprint(root: Path) -> str:
    """Return a hash of the names, modes, sizes and modification times of a tree's files."""
    files = []
    for name, status in _entries(root):
        if not stat.S_ISDIR(status.st_mode):
            files.append((name, status.st_mode, status.st_size, status.st_mtime_ns))
    return key_of(files)


def copy_tree(source: Path, into: Path) -> None:
    """Copy a tree's source files. The copy is writable even if the originals are not."""
    into.mkdir(parents=True)
    for name, status in _entries(source):
        if stat.S_ISDIR(status.st_mode):
            (into / name).mkdir()
        elif stat.S_ISLNK(status.st_mode):
            (into / name).symlink_to(_link_target(source, name))
        elif stat.S_ISREG(status.st_mode):
            shutil.copyfile(source / name, into / name)
            (into / name).chmod(stat.S_IMODE(status.st_mode) | stat.S_IWUSR)


def _link_target(source: Path, name: str) -> str:
    """Return the target for a link's copy. A link within the tree stays within the copy."""
    root = Path(os.path.realpath(source))
    target = Path(os.path.realpath(source / name))
    if root in target.parents:
        return os.path.relpath(target, (root / name).parent)
    return str(target)


def apply_patch(patch: Path, tree: Path, ctx: WorkContext) -> bool:
    """Apply a diff entirely or not at all. Return False if it was already applied."""
    text = _read_patch(patch)
    strip = f"-p{_strip_level(text, tree)}"
    # Without a ceiling, git would take paths from a repository above and skip them in silence.
    env = {
        "GIT_CEILING_DIRECTORIES": str(tree.parent),
        "GIT_DIR": None,
        "GIT_WORK_TREE": None,
        "LC_ALL": "C",
    }

    def git_apply(*words: str | Path) -> process.Completed:
        argv = ["git", "apply", "--whitespace=nowarn", strip, *words]
        return process.run(argv, env=env, cwd=tree, log=ctx.log, check=False)

    # Try the original bytes first: a patch may be about a file's line ends or encoding.
    clean = tree.with_name("normalised.patch")
    clean.write_text(text, encoding="utf-8")
    try:
        for file in (patch, clean):
            # Reversal is tried first, since a patch that only adds lines may apply a second time.
            if git_apply("--reverse", "--check", file).ok:
                return False
            done = git_apply(file)
            if done.ok:
                return True
    finally:
        clean.unlink()
    where = ", ".join(_rejected_files(done.tail)) or "this source"
    raise StepFailed(
        f"The patch {patch.name} does not apply to {where}.\n{done.last_lines(6)}",
        "Build the release that the patch was written for, or bring the patch up to date.",
        log=ctx.log,
    )


def _rejected_files(git_output: str) -> list[str]:
    """Return the files that `git apply` could not patch, each once."""
    files = []
    for file in re.findall(r"^error: (?!patch failed)(.+): [^:\n]+$", git_output, re.MULTILINE):
        if file not in files:
            files.append(file)
    return files


def append_patch(patch: Path, tree: Path, name: str) -> bool:
    """Append a diff to one of the tree's own patch files. Return False if it is already there."""
    target = tree / name
    if target.is_symlink() or not target.is_file():
        raise StepFailed(
            f"The patch {patch.name} extends {name}, which this source does not have.",
            "Build the release that the patch was written for.",
        )
    text = _read_patch(patch)
    # Leave out the description that may stand above the diff.
    start = re.search(r"^(diff |--- )", text, re.MULTILINE)
    if start:
        text = text[start.start() :]
    diff = text.encode()
    existing = target.read_bytes()
    if diff in existing:
        return False
    if not existing.endswith(b"\n"):
        existing += b"\n"
    target.write_bytes(existing + diff)
    return True


def _read_patch(patch: Path) -> str:
    text = read_text(patch, "patch", max_kb=_MAX_PATCH_KB)
    if not re.search(r"^(diff --git |--- .*\n\+\+\+ )", text, re.MULTILINE):
        raise BadInput(f"{patch} is not a unified diff.", "Make one with `git diff` or `diff -u`.")
    return text if text.endswith("\n") else f"{text}\n"


def _strip_level(text: str, tree: Path) -> int:
    """Return 0 if the patch's paths start at the tree's root, as an IDE's do, and 1 for `a/`."""
    for path in re.findall(r"^--- .*\n\+\+\+ ([^\t\n]+)", text, re.MULTILINE):
        if path == "/dev/null":
            continue
        top_folder, slash, _ = path.partition("/")
        if not slash or (tree / top_folder).is_dir():
            return 0
    return 1

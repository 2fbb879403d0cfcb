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


@perform.register
def _patched_tree(action: PatchedTree, run: Execution) -> None:
    source, into = run.path(action.source).resolve(), run.path(action.into).resolve()
    if source in (into, *into.parents) or into in source.parents:
        raise BadInput(
            f"The source {source} overlaps the build's own folder {into}.",
            "Keep the source and TFRECIPES_HOME apart.",
        )
    patches = [(run.path(patch.file).absolute(), patch.appended_to) for patch in action.patches]
    hashes = []
    for file, appended_to in patches:
        if not file.is_file():
            raise BadInput(f"There is no patch file {file}.", "Check the path.")
        hashes.append((file_sha256(file), appended_to))
        run.record_hash(file, hashes[-1][0])
    key = key_of(fingerprint(source), hashes)
    stamp = Stamp(into.with_name(f"{into.name}.json"), key=key)
    if into.is_dir() and stamp.matches(tree=fingerprint(into)):
        return

    stamp.clear()
    if into.exists():
        shutil.rmtree(into)
    run.ctx.reporter.status(f"Copying {source}")
    copy_tree(source, into)
    for file, appended_to in patches:
        if appended_to:
            changed = append_patch(file, into, appended_to)
        else:
            changed = apply_patch(file, into, run.ctx)
        if not changed:
            run.ctx.reporter.note(f"The source already holds {file.name}.")
    stamp.write(tree=fingerprint(into))


#: What version control, Python, `configure` and the user's own builds add to a tree.
_NOT_SOURCE = frozenset({".git", "__pycache__", BAZELRC, ".bazelrc.user", "python_bin_path.sh"})
_MAX_PATCH_KB = 16 * 1024


def _entries(root: Path, inside: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Yield each path in a tree, a folder before its content, without following links."""
    with os.scandir(root / inside) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        bazels = not inside and entry.name.startswith("bazel-") and entry.is_symlink()
        if entry.name not in _NOT_SOURCE and not bazels:
            name = os.path.join(inside, entry.name)
            status = entry.stat(follow_symlinks=False)
            yield name, status
            if stat.S_ISDIR(status.st_mode):
                yield from _entries(root, name)


def fingerprint(root: Path) -> str:
    """Return a hash of the names, modes, sizes and modification times of a tree's files."""
    return key_of(
        [
            (name, status.st_mode, status.st_size, status.st_mtime_ns)
            for name, status in _entries(root)
            if not stat.S_ISDIR(status.st_mode)
        ]
    )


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
    return os.path.relpath(target, (root / name).parent) if root in target.parents else str(target)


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
    files = re.findall(r"^error: (?!patch failed)(.+): [^:\n]+$", done.tail, re.MULTILINE)
    where = ", ".join(dict.fromkeys(files)) or "this source"
    raise StepFailed(
        f"The patch {patch.name} does not apply to {where}.\n{done.last_lines(6)}",
        "Build the release that the patch was written for, or bring the patch up to date.",
        log=ctx.log,
    )


def append_patch(patch: Path, tree: Path, name: str) -> bool:
    """Append a diff to one of the tree's own patch files. Return False if it is already there."""
    target = tree / name
    if target.is_symlink() or not target.is_file():
        raise StepFailed(
            f"The patch {patch.name} extends {name}, which this source does not have.",
            "Build the release that the patch was written for.",
        )
    text = _read_patch(patch)
    start = re.search(r"^(diff |--- )", text, re.MULTILINE)
    diff = text[start.start() if start else 0 :].encode()
    own = target.read_bytes()
    if diff in own:
        return False
    target.write_bytes(own + (b"" if own.endswith(b"\n") else b"\n") + diff)
    return True


def _read_patch(patch: Path) -> str:
    text = read_text(patch, "patch", max_kb=_MAX_PATCH_KB)
    if not re.search(r"^(diff --git |--- .*\n\+\+\+ )", text, re.MULTILINE):
        raise BadInput(f"{patch} is not a unified diff.", "Make one with `git diff` or `diff -u`.")
    return text if text.endswith("\n") else f"{text}\n"


def _strip_level(text: str, tree: Path) -> int:
    """Return 0 if the patch's paths start at the tree's root, as an IDE's do, and 1 for `a/`."""
    paths = re.findall(r"^--- .*\n\+\+\+ ([^\t\n]+)", text, re.MULTILINE)
    tops = {path.partition("/")[0] if "/" in path else "" for path in paths if path != "/dev/null"}
    return 0 if any((tree / top).is_dir() for top in tops) else 1

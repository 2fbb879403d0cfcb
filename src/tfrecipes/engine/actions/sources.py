"""Making the patched tree that a build runs in."""

from __future__ import annotations

import shutil

from tfrecipes.engine import trees
from tfrecipes.engine.actions.dispatch import perform
from tfrecipes.engine.execution import Execution
from tfrecipes.model import BadInput
from tfrecipes.model.sources import PatchedTree
from tfrecipes.system.stamps import Stamp
from tfrecipes.system.storage import file_sha256, key_of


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
    key = key_of(trees.fingerprint(source), hashes)
    stamp = Stamp(into.with_name(f"{into.name}.json"), key=key)
    if into.is_dir() and stamp.matches(tree=trees.fingerprint(into)):
        return

    stamp.clear()
    if into.exists():
        shutil.rmtree(into)
    run.ctx.reporter.status(f"Copying {source}")
    trees.copy_tree(source, into)
    for file, appended_to in patches:
        if appended_to:
            changed = trees.append_patch(file, into, appended_to)
        else:
            changed = trees.apply_patch(file, into, run.ctx)
        if not changed:
            run.ctx.reporter.note(f"The source already holds {file.name}.")
    stamp.write(tree=trees.fingerprint(into))

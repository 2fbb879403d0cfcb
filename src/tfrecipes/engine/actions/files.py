"""Downloading and unpacking."""

from __future__ import annotations

from tfrecipes.engine.actions.dispatch import perform
from tfrecipes.engine.execution import Execution
from tfrecipes.model import Download, Unpack


@perform.register
def _download(action: Download, run: Execution) -> None:
    from tfrecipes.fetch.downloads import fetch

    path = fetch(
        action.url,
        action.sha256,
        ctx=run.ctx,
        max_mb=action.max_mb,
    )
    if action.executable:
        path.chmod(0o755)
    run.known[action.saves] = str(path)
    run.record_hash(path, path.parent.name)


@perform.register
def _unpack(action: Unpack, run: Execution) -> None:
    from tfrecipes.fetch.archives import unpack

    archive, into = run.path(action.archive), run.path(action.into)
    unpack(archive, into, strip=action.strip, max_mb=action.max_mb, ctx=run.ctx)

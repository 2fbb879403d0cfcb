"""Making a conda prefix from a lock."""

from __future__ import annotations

from tfrecipes.model import ENV, BadInput, CondaEnvironment
from tfrecipes.runtime import conda, conda_extras
from tfrecipes.runtime.actions import perform
from tfrecipes.runtime.conda_locks import find_lock, read_lock
from tfrecipes.runtime.context import Execution
from tfrecipes.runtime.ledger import Ledger
from tfrecipes.runtime.prefixes import Prefix
from tfrecipes.runtime.storage import file_sha256


@perform.register
def _environment(action: CondaEnvironment, run: Execution) -> None:
    lock = find_lock(action.lock)
    if lock is None:
        raise BadInput(
            f"There is no lock constraints/{action.lock.recipe}/{action.lock.row}.conda.txt.",
            f"Write its .conda.in file and run `tfrecipes lock {action.lock.recipe}`.",
        )
    run.record_hash(lock, file_sha256(lock))
    prefix, packages = Prefix(run.path(action.at)), read_lock(lock).packages
    ledger = Ledger.read(prefix.path)
    if run.as_it_stands and action.at == ENV:
        return
    versions = {package.name: package.version for package in packages}
    extras = action.extra and conda_extras.resolve(action.extra, versions, action.fixed, run)
    # What a killed pip install left cannot be told from a whole package, so start again.
    conda.install(
        packages,
        prefix.path,
        run.reporter,
        mirror=run.settings.mirror,
        log=run.log,
        again=ledger.installing,
    )
    if action.extra and extras:
        ledger.installing = True
        ledger.write(prefix.path)
        conda_extras.install(extras, action.extra.options, prefix, run)
    if action.at == ENV and prefix.exists:
        conda_extras.protect(prefix, action.fixed)
        ledger.packages = prefix.packages()
    if action.at == ENV or ledger.installing:
        ledger.installing = False
        ledger.write(prefix.path)

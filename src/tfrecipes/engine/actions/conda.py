"""Making a conda prefix from a lock, and taking CUDA from one."""

from __future__ import annotations

from tfrecipes.conda import cuda
from tfrecipes.conda import install as conda
from tfrecipes.conda.locks import lock_path, read_lock
from tfrecipes.engine.actions.dispatch import perform
from tfrecipes.engine.execution import Execution
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.records import Record
from tfrecipes.knowledge.user_requirements import reading_notes
from tfrecipes.model import ENV, CondaEnvironment, ConnectCuda
from tfrecipes.model.targets import OLDEST_GLIBC, Target
from tfrecipes.resolve import beside_conda
from tfrecipes.system.storage import file_sha256
from tfrecipes.tables.gpus import build_of


def _target(versions: dict[str, str], run: Execution) -> Target:
    python = ".".join(versions["python"].split(".")[:2])
    machine = run.machine
    return Target(python, machine.os, machine.arch, machine.wheel_system or OLDEST_GLIBC)


@perform.register
def _environment(action: CondaEnvironment, run: Execution) -> None:
    lock = lock_path(action.lock)
    run.record_hash(lock, file_sha256(lock))
    prefix = Prefix(run.path(action.at))
    packages = read_lock(lock).packages
    record = Record.read(prefix.path)
    if run.proves_again and action.at == ENV:
        return
    versions = {package.name: package.version for package in packages}
    extras = []
    if action.extra:
        run.receipt.notes += reading_notes(action.extra.items)
        target = _target(versions, run)
        extras = beside_conda.resolve(
            action.extra, versions, action.fixed, run.index_flags, run.ctx, target
        )
    # What a killed pip install left cannot be told from a whole package, so start again.
    conda.install(packages, prefix.path, run.ctx, again=record.installing)
    if action.extra and extras:
        record.installing = True
        record.write(prefix.path)
        beside_conda.install(extras, (*action.extra.options, *run.index_flags), prefix, run.ctx)
    if action.at == ENV and prefix.exists:
        beside_conda.protect(prefix, action.fixed)
        record.packages = prefix.packages()
    if action.at == ENV or record.installing:
        record.installing = False
        record.write(prefix.path)


@perform.register
def _connect_cuda(action: ConnectCuda, run: Execution) -> None:
    if action.lock:
        lock = lock_path(action.lock)
        run.record_hash(lock, file_sha256(lock))
    cuda.provide(Prefix(run.path(ENV)), build_of(action.release, run.machine.os), run.ctx)

"""Hurts real commands, then checks that the last good environment works and a rerun succeeds.

The seed fixes each signal, moment, file and amount of free space. Where a moment falls within a
command still depends on the machine's speed.
"""

from __future__ import annotations

import argparse
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from checks.faults.lab import COMMANDS, ENV, PYTHON, RELEASES, Lab, Violation
from checks.faults.sequences import LENGTH, sequences
from support.engine import serving
from tfrecipes.envs.prefixes import damaged_packages
from tfrecipes.system.storage import delete

#: Its name, and a function that hurts, recovers, and returns what became of the hurt command.
Trial = tuple[str, Callable[[], str]]
KILLS = {"setup": 40, "tune": 20, "fix": 20, "build": 20}
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL, signal.SIGKILL)
#: Whether a command may fail under a fault. It may not crash, nor blame the user's input.
DONE_OR_FAILED = (0, 1, 3)
#: The size of the tmpfs, enough for a build to start. Only what is written takes memory.
ROOMY = 32 << 30


def kills(command: str, lab: Lab, rng: random.Random) -> Iterator[Trial]:
    lab.succeed(lab.prepare(command))  # The first run also fills the caches.
    seconds = lab.succeed(lab.prepare(command))

    def kill(number: int, share: float, cold: bool) -> str:
        nonlocal seconds
        while True:
            if cold:
                lab.succeed(["clean"])
            words = lab.prepare(command)
            child = lab.start(words)
            with suppress(subprocess.TimeoutExpired):
                child.wait(share * seconds)
            child.send_signal(number)
            output = lab.finish(child, (0, -number, 128 + number))
            if child.returncode:
                break
            seconds *= 0.8  # It ended first, so that was no kill.
        if number != signal.SIGKILL:
            lab.check_no_children()
        lab.recover(words)
        steps = re.findall(r"==> ([^:]+):", output)
        last_step = steps[-1] if steps else "start-up"
        return f"stopped in {last_step}"

    for _ in range(KILLS[command]):
        number = rng.choice(SIGNALS)
        share = rng.random()
        cold = command == "setup" and rng.random() < 0.25
        name = f"{number.name} at {share:.0%}"
        if cold:
            name += " with cold caches"
        yield name, partial(kill, number, share, cold)


def disk(lab: Lab, rng: random.Random) -> Iterator[Trial]:
    """The lab is on a tmpfs, which is shrunk to what it holds and a little more."""

    def resize(size: int) -> bool:
        argv = ["mount", "--options-mode=ignore", "-o", f"remount,size={size}", str(lab.folder)]
        return subprocess.run(argv, capture_output=True).returncode == 0

    def fill(command: str, free: int, delay: float) -> str:
        if command == "setup":
            lab.succeed(["clean"])
        words = lab.prepare(command)
        child = lab.start(words)
        time.sleep(delay)
        # It refuses a size below what is in use, which the command may be adding to.
        if not any(resize(shutil.disk_usage(lab.folder).used + free) for _ in range(1000)):
            raise RuntimeError("the disk cannot be shrunk")
        try:
            output = lab.finish(child, DONE_OR_FAILED)
        finally:
            resize(ROOMY)
        if child.returncode and not re.search("space|disk", output.partition("error:")[2], re.I):
            raise Violation(f"it did not name the full disk:\n{output}")
        lab.recover(words)
        return "failed" if child.returncode else "succeeded"

    for command in ("setup", *COMMANDS):
        seconds = lab.succeed(lab.prepare(command))
        for share, free in ((0.0, 0), (rng.random(), int(10 ** rng.uniform(3, 7)))):
            name = f"{command} with {free:,} bytes free from {share:.0%} on"
            yield name, partial(fill, command, free, share * seconds)


def _stored_files(home: Path) -> dict[str, list[Path]]:
    """Every file of the tool's by kind, but for the packages inside its environments."""
    kinds = defaultdict(list)
    for path in (*home.glob("store/*/tfrecipes*"), *home.glob("store/*/pip.conf")):
        kinds[f"store/*/{path.name}"].append(path)
    for folder, folders, names in os.walk(home):
        parts = Path(folder).relative_to(home).parts
        if not parts:
            folders.remove("store")
        for path in (Path(folder, name) for name in names):
            depth = 3 if parts[0] == "work" or parts[:2] == ("cache", "uv") else 2
            if not path.is_symlink():
                kinds["/".join(parts[:depth])].append(path)
    return {kind: sorted(paths) for kind, paths in kinds.items()}


def corrupt(lab: Lab, rng: random.Random) -> Iterator[Trial]:
    def damage(kind: str) -> str:
        files = _stored_files(lab.home)[kind]
        chosen = rng.sample(files, min(len(files), 25))
        for path in chosen:
            content = path.read_bytes()
            mode = path.stat().st_mode
            path.parent.chmod(0o755)
            path.unlink()  # An edit in place would reach an environment through its hard links.
            path.write_bytes(rng.choice((content[: len(content) // 2], rng.randbytes(200), b"")))
            path.chmod(mode)
        built = not kind.startswith(("store", "cache/uv", "cache/virtualenv"))
        words = lab.prepare("build" if built else "setup")
        if kind.startswith("work"):  # A failed step deletes nothing, and says what would.
            child = lab.start(words)
            output = lab.finish(child, DONE_OR_FAILED)
            if child.returncode and "clean --builds" in output:
                lab.succeed(["clean", "--builds"])
        lab.recover(words)
        if damaged := damaged_packages(lab.environment):
            raise Violation(f"an environment was published with damaged files of {damaged}")
        return f"{len(chosen)} damaged"

    for command in ("setup", "build"):
        lab.succeed(lab.prepare(command))
    for kind in sorted(_stored_files(lab.home)):
        yield kind, partial(damage, kind)


def downloads(lab: Lab, rng: random.Random) -> Iterator[Trial]:
    files = lab.folder / "served"
    for release in RELEASES:
        bundle = lab.folder / release
        lab.succeed(["bundle", "--tf", release, "--python", PYTHON, "--output", str(bundle)])
        shutil.copytree(bundle / "files", files, dirs_exist_ok=True)
    with serving(files) as index:
        env = {**index.variables, "PIP_TIMEOUT": "3", "PIP_RETRIES": "1"}

        def spoil(fault: str, number: int | None) -> str:
            lab.succeed(["clean"])
            words = lab.prepare("setup")
            index.fault = fault
            index.struck.clear()
            try:
                child = lab.start(words, {**env, "PIP_TIMEOUT": "600"} if number else env)
                if not index.struck.wait(300):
                    raise Violation("no download began")
                if number:
                    child.send_signal(number)
                lab.finish(child, (-number, 128 + number) if number else (1,))
            finally:
                index.fault = ""
            lab.check_environment()
            lab.succeed(words, env)
            return "stopped" if number else "failed"

        for fault in ("cut", "stall") * 2:
            yield fault, partial(spoil, fault, None)
        for number in sorted(set(SIGNALS)):
            yield f"stall, then {number.name}", partial(spoil, "stall", number)


def races(lab: Lab, rng: random.Random) -> Iterator[Trial]:
    others = {"clean": ["clean"], "smoke": ["smoke", "--env", ENV]}

    def race(commands: list[str]) -> str:
        lines = [others.get(command) or lab.prepare(command) for command in commands]
        children = [lab.start(words) for words in lines]
        try:
            for child in children:
                lab.finish(child, [0])
        finally:
            for child in children:
                child.wait()
        lab.recover(next(words for words in lines if words[0] == "setup"))
        return "all four succeeded"

    rounds = [["setup"] * 4, ["setup", "fix", "fix", "clean"], ["setup", "build", "build", "clean"]]
    rounds += [["setup", *rng.sample((*COMMANDS, *others), 3)] for _ in range(2)]
    for commands in rounds:
        yield ", ".join(commands), partial(race, commands)


PARTS: dict[str, Callable[[Lab, random.Random], Iterator[Trial]]] = {
    **{f"kill-{command}": partial(kills, command) for command in COMMANDS},
    "disk": disk,
    "corrupt": corrupt,
    "downloads": downloads,
    "races": races,
    "sequences": sequences,
}


def run_part(part: str, seed: int, folder: Path, tools: Path) -> bool:
    held = 0
    total = 0
    for name, trial in PARTS[part](Lab(folder, tools), random.Random(f"{seed} {part}")):
        total += 1
        try:
            outcome = trial()
            held += 1
        except Violation as violation:
            outcome = f"VIOLATION: {violation}"
        print(f"{part}: {name}: {outcome}", flush=True)
    print(f"{part}: recovered from {held} of {total}", flush=True)
    return held == total


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; default: all")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--length", type=int, default=LENGTH, help="of `sequences`, in commands")
    parser.add_argument("--small-disk", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.parts) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)}")
    PARTS["sequences"] = partial(sequences, length=args.length)
    # Under a shell's `&`, children would inherit a SIGINT that is ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if args.small_disk:
        subprocess.run(
            ["mount", "-t", "tmpfs", "-o", f"size={ROOMY}", "disk", args.small_disk], check=True
        )
        return not run_part("disk", args.seed, args.small_disk, args.small_disk.with_name("tools"))
    ok = True
    for part in args.parts or PARTS:
        scratch = Path(tempfile.mkdtemp(prefix="faults-")).resolve()
        (scratch / "lab").mkdir()
        try:
            if part == "disk":  # In a mount namespace of its own, so that no real disk fills.
                again = [sys.executable, "-m", "checks.faults", f"--seed={args.seed}"]
                again.append(f"--small-disk={scratch / 'lab'}")
                ok &= subprocess.call(["unshare", "-rm", *again]) == 0
            else:
                ok &= run_part(part, args.seed, scratch / "lab", scratch / "tools")
        finally:
            delete(scratch)
    return 0 if ok else 1


if __name__ == "__main__":
    sys.exit(main())

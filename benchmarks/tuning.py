"""Measures `tune` and `bench` against their targets. All parts take about 45 minutes."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tfrecipes.cli.commands.bench import Options
from tfrecipes.envs import environments
from tfrecipes.machines.lookup import machine_for
from tfrecipes.model import Machine
from tfrecipes.system.home import new_log
from tfrecipes.system.work_context import QUIET, WorkContext
from tfrecipes.tools.bench import compare
from tfrecipes.tools.bench.results import Row, figure
from tfrecipes.tools.bench.runner import Runner
from tfrecipes.tools.bench.settings import DEFAULTS, Settings, Workload
from tfrecipes.tools.bench.tune import task
from tfrecipes.tools.bench.tune.search import has_bfloat16

#: 2.13 gains more from bfloat16 than 2.20 does.
PYTHONS = {"2.4.1": "3.7", "2.13.1": "3.8", "2.20.0": "3.9"}
BUDGETS = {"mlp": 300, "cnn": 210}
#: Steps of training before the held-out accuracy is taken.
TRAINING = {"mlp": 512, "cnn": 128}


@dataclass(frozen=True)
class Line:
    subject: str
    found: str
    target: str = ""
    #: None if it was not measured.
    met: bool | None = None

    def __str__(self) -> str:
        outcome = {True: "met", False: "MISSED", None: "not measured"}[self.met]
        verdict = f" [{self.target}: {outcome}]" if self.target else ""
        return f"{self.subject}: {self.found}{verdict}"


def runner_for(release: str, model: str) -> Runner:
    flags = ["--tf", release, "--python", PYTHONS[release], "--env", f"tf{release}"]
    if not environments.location(f"tf{release}").exists():
        command = [sys.executable, "-m", "tfrecipes", "install-cpu", *flags]
        subprocess.run(command, stdout=sys.stderr, check=True)
    prefix = environments.find(f"tf{release}")
    return Runner(prefix, Workload(model), WorkContext(log=new_log("tuning")), pristine=True)


def tuned(runner: Runner, machine: Machine, scale: float, *, mixed: bool) -> tuple[Row, Row]:
    """The confirming runs of the defaults and of the winner, which may be the same row."""
    report = task.tune(
        [runner.prefix],
        runner.workload,
        machine,
        budget=BUDGETS[runner.workload.model] * scale,
        mixed_precision=mixed,
        ctx=runner.ctx,
    )
    if report.interruption:
        raise report.interruption
    for cells in report.details[0].rows:
        print("    tried", *cells, sep=" | ", file=sys.stderr)
    if not report.data["confirmed"]:
        sys.exit(" ".join(report.summary))
    return report.rows[0], next((r for r in report.rows if r.verdict == "faster"), report.rows[0])


def gain(row: Row) -> tuple[str, float]:
    if not (row.reference and row.speedup):
        return f"{figure(row.time.value)} ms/step, and no setting was faster", 1.0
    times = f"{figure(row.reference.time.value)} to {figure(row.time.value)} ms/step"
    return f"{times}, {row.comparison}, {len(row.samples)} pairs", row.speedup.value


def accuracy(runner: Runner, settings: Settings) -> Line:
    steps = TRAINING[runner.workload.model]
    before, after = (
        100 * (runner.survey(each, ceiling=False, train=steps).accuracy or 0)
        for each in (DEFAULTS, settings)
    )
    found = f"{before:.1f}% on defaults, {after:.1f}% tuned, after {steps} steps"
    subject = f"{runner.workload.name} held-out accuracy"
    return Line(subject, found, "within 1 point", round(abs(before - after), 6) <= 1)


def mlp(machine: Machine, options: argparse.Namespace) -> Iterator[Line]:
    runner = runner_for("2.20.0", "mlp")
    _, best = tuned(runner, machine, options.scale, mixed=False)
    text, ratio = gain(best)
    yield Line("mlp on 2.20.0", f"{text}, with {best.settings}", "2.2×", ratio >= 2.2)
    yield accuracy(runner, best.settings)


def cnn(machine: Machine, options: argparse.Namespace) -> Iterator[Line]:
    runner, stock = runner_for("2.13.1", "cnn"), runner_for("2.4.1", "cnn")
    _, best = tuned(runner, machine, options.scale, mixed=True)

    def line(subject: str, found: str) -> Line:
        return Line(f"cnn on 2.13.1 {subject}", found)

    yield line("against its defaults", f"{gain(best)[0]}, with {best.settings}")

    old = Row("2.4.1", "", stock.survey(ceiling=False))
    new = replace(best, samples=[], reference=old, level=old.level)
    compare.measure([(stock, old), (runner, new)], 4, QUIET)
    yield line("against stock 2.4.1", gain(new)[0])

    same_precision = Settings(precision=best.settings.precision)
    ceilings = (best.ceiling_gflops, runner.survey(same_precision, workload=False).ceiling_gflops)
    ceiling, achieved = max(filter(None, ceilings)), best.gflops or 0
    text = f"{figure(achieved)} of {figure(ceiling)} GFLOP/s, {achieved / ceiling:.0%}"
    yield line("against the matmul ceiling", text)
    yield accuracy(runner, best.settings)


def itself(machine: Machine, options: argparse.Namespace) -> Iterator[Line]:
    runner = runner_for("2.4.1", "mlp")
    survey, differences = runner.survey(ceiling=False), 0
    for _ in range(options.trials):
        first = Row("first", "", survey)
        second = Row("second", "", survey, reference=first)
        compare.measure([(runner, first), (runner, second)], Options().repeats, QUIET)
        print(f"    trial | {gain(second)[0]}", file=sys.stderr)
        differences += second.verdict != "no measurable difference"
    found = f"a difference in {differences} of {options.trials} trials"
    yield Line("mlp on 2.4.1 against itself", found, "1 of 10", differences * 10 <= options.trials)


def busy(machine: Machine, options: argparse.Namespace) -> Iterator[Line]:
    runner, confirmed = runner_for("2.20.0", "mlp"), 0
    spin = "pass" if options.loaded else "while True: pass"
    with subprocess.Popen([sys.executable, "-c", spin]) as spinner:
        try:
            for _ in range(options.trials):
                report = task.tune(
                    [runner.prefix], runner.workload, machine, budget=120, ctx=runner.ctx
                )
                print(f"    trial | {report.summary[0]}", file=sys.stderr)
                confirmed += any(row.verdict == "faster" for row in report.rows)
        finally:
            spinner.kill()
    found = f"a gain confirmed in {confirmed} of {options.trials} trials"
    yield Line(
        "mlp on 2.20.0, one core busy", found, "9 of 10", confirmed * 10 >= 9 * options.trials
    )


PARTS: dict[str, Callable[[Machine, argparse.Namespace], Iterator[Line]]] = {
    part.__name__: part for part in (mlp, cnn, itself, busy)
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}. Default: all"
    )
    parser.add_argument("--home", type=Path, help="keep the environments and logs here")
    parser.add_argument("--scale", type=float, default=1, help="multiplies each tuning budget")
    parser.add_argument("--trials", type=int, default=10, help="for `itself` and `busy`")
    parser.add_argument("--loaded", action="store_true", help="another job keeps a core busy")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part {min(unknown)}: choose from {', '.join(PARTS)}")
    if options.trials < 1 or not 0 < options.scale <= 100:
        parser.error("--trials must be 1 or more, and --scale above 0 and at most 100")
    machine = machine_for("")
    print(
        f"{machine.cpu_brand} ({machine.cpu}), {machine.cores} cores, "
        f"{'with' if has_bfloat16(machine) else 'no'} bfloat16, load {os.getloadavg()[0]:.1f}",
        flush=True,
    )
    missed = False
    with tempfile.TemporaryDirectory(prefix="tfrecipes-tuning-") as scratch:
        os.environ["TFRECIPES_HOME"] = str(options.home or scratch)
        for name in options.parts or PARTS:
            for line in PARTS[name](machine, options):
                print(line, flush=True)
                missed |= line.met is False
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

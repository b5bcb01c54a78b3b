"""Run the simulation over many seeds, and exit with 1 if cronfan broke a promise. A seed replays exactly."""

import argparse
import math
import multiprocessing
import os
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tests import servers
from tests.simulation.commands import WEIGHTS
from tests.simulation.deploys.trial import DeployTrial
from tests.simulation.months import MonthTrial
from tests.simulation.trial import EVENTS, explain, run_trial
from tests.simulation.waits.trial import WaitsTrial

# By seed. PostgreSQL gets fewer, since a step takes longer there.
DATABASES = ("postgres", "sqlite", "sqlite", "sqlite")
# A vacuum would change the order of rows, at a time that no seed fixes.
_POSTGRES = {"fsync": "off", "synchronous_commit": "off", "full_page_writes": "off", "autovacuum": "off", "jit": "off"}
_DEPLOY_SEEDS = 100


def main():
    options = _parse()
    size, trial, option = (
        (options.deploys, DeployTrial, "--deploys") if options.deploys else (options.events, None, "--events")
    )
    if options.waits:
        size, trial, option = options.waits, WaitsTrial, "--waits"
    if options.months:
        size, trial, option = options.months, MonthTrial, "--months"
    seeds = options.seeds or range(1, (_DEPLOY_SEEDS if trial else math.ceil(options.total / size)) + 1)
    kinds = [options.database or DATABASES[seed % len(DATABASES)] for seed in seeds]
    began, faults, actions, steps, failed = time.monotonic(), Counter(), Counter(), 0, []
    with ExitStack() as stack:
        postgres = stack.enter_context(servers.Postgres(_POSTGRES)) if "postgres" in kinds else None
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm" if Path("/dev/shm").is_dir() else None))
        urls = [
            postgres.create_database() if kind == "postgres" else f"sqlite:///{folder}/{number}.db"
            for number, kind in enumerate(kinds)
        ]
        pool = ProcessPoolExecutor(options.parallel, multiprocessing.get_context("spawn"))
        stack.callback(pool.shutdown, cancel_futures=True)
        reports = pool.map(partial(run_trial, events=size, only=options.only, kind=trial), urls, seeds)
        for seed, kind, report in zip(seeds, kinds, reports, strict=True):
            faults, actions, steps = faults + report.faults, actions + report.actions, steps + report.steps
            if report.failure:
                failed.append(seed)
                print(explain(report, seed, kind, size, options.only, options.lines, option), end="\n\n", flush=True)
            elif seed % 5 == 0:
                print(f"Up to seed {seed}: {faults.total() + actions.total():,} faults and actions", flush=True)
    for title, counts in (("faults", faults), ("operator actions", actions)):
        print(f"{counts.total():,} {title}: {', '.join(f'{name} {count:,}' for name, count in counts.most_common())}")
    print(f"{len(seeds)} seeds, {steps:,} steps, {time.monotonic() - began:.0f} s. Failed seeds: {failed or 'none'}")
    return 1 if failed else 0


def _seeds(text):
    spans = ([int(end) for end in part.split("-")] for part in text.split(","))
    return [seed for span in spans for seed in range(span[0], span[-1] + 1)]


def _parse():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--total", type=int, default=100_000, help="faults and operator actions in all")
    parser.add_argument("--seeds", type=_seeds, help="only these, like 7 or 1-20,31")
    parser.add_argument("--events", type=int, default=EVENTS, help="faults and operator actions per seed")
    parser.add_argument("--deploys", type=int, help=f"run {_DEPLOY_SEEDS} seeds that deploy so often each")
    parser.add_argument("--waits", type=int, help="as many seeds of steps, signals and children, with so many commands")
    parser.add_argument("--months", type=int, help=f"run {_DEPLOY_SEEDS} seeds of so many months over days")
    parser.add_argument("--only", nargs="+", default=(), choices=WEIGHTS, help="the operator gives no other commands")
    parser.add_argument("--database", choices=sorted(set(DATABASES)), help="by default, it depends on the seed")
    parser.add_argument("--parallel", type=int, default=os.cpu_count(), help="seeds at a time")
    parser.add_argument("--lines", type=int, default=40, help="how much of a failing seed's log to print")
    return parser.parse_args()


if __name__ == "__main__":
    sys.exit(main())

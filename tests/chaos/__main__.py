"""Run cronfan under seeded faults, and exit with 1 if it broke a promise.

A seed fixes the faults, their order and their lengths. What they catch a process doing differs from run to run.
"""

import argparse
import contextlib
import io
import itertools
import multiprocessing
import re
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.chaos.rounds import draw_rounds
from tests.chaos.trial import PATIENCE_SECONDS, run_trial
from tests.chaos.verdict import KINDS, Verdict
from tests.servers import has_namespaces
from tests.support.setups import EVERY_SETUP

# By seed, so that `--seeds 4` repeats the fourth run of the default.
SETUPS = [
    *["postgres+rabbitmq", "postgres"] * 3,
    *["mysql+rabbitmq", "mariadb", "sqlite", "postgres+rabbitmq"],
]
_COLUMNS = ("items", "faults", *KINDS, "longest pause", "seconds")
# The pool hands a process its next seed even after Ctrl-C.
_interrupted = threading.Event()


def main():
    options = _parse()
    if not has_namespaces():
        print("No packets are dropped: that takes root, iproute2 and network namespaces")
    print(_line("seed", "setup", _COLUMNS), flush=True)
    began, verdicts = time.monotonic(), []
    with ProcessPoolExecutor(options.parallel, multiprocessing.get_context("spawn")) as pool:
        for verdict, report in pool.map(_run_seed, options.seeds, itertools.repeat(options)):
            verdicts.append(verdict)
            print(report, flush=True)
    totals = [sum(column) for column in zip(*map(_figures, verdicts), strict=True)]
    longest_pause = max(verdict.longest_pause for verdict in verdicts)
    print(_line("all", "", [*totals, f"{longest_pause:.1f}", round(time.monotonic() - began)]))
    if failed := [str(seed) for seed, verdict in zip(options.seeds, verdicts, strict=True) if not verdict.clean]:
        print(f"Failed seeds: {','.join(failed)}")
    return 1 if failed else 0


def _run_seed(seed, options):
    if _interrupted.is_set():
        raise KeyboardInterrupt
    # The services are in sessions of their own, and end only if the trial gets to clean up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    setup = options.setup[(seed - 1) % len(options.setup)]
    folder, began = Path(tempfile.mkdtemp(prefix=f"cronfan-chaos-{seed}-")), time.monotonic()
    try:
        # The system prints its logs on the way out. They are in the folder too.
        with contextlib.redirect_stdout(io.StringIO()):
            rounds = draw_rounds(seed, options.faults, setup)
            verdict = run_trial(folder, setup, seed, options.items, rounds, options.patience)
    except KeyboardInterrupt:
        _interrupted.set()
        raise
    except Exception:
        verdict = Verdict(problems={"not finished": [traceback.format_exc()]})
    lines = [_line(seed, setup, [*_figures(verdict), f"{verdict.longest_pause:.1f}", round(time.monotonic() - began)])]
    if verdict.clean:
        shutil.rmtree(folder)
    else:
        lines += [f"      {kind}: {', '.join(names[:5])}" for kind, names in verdict.problems.items() if names]
        lines.append(f"      The logs are in {folder}")
    return verdict, "\n".join(lines)


def _figures(verdict):
    return [verdict.items, verdict.faults, *(len(verdict.problems.get(kind, ())) for kind in KINDS)]


def _line(seed, setup, cells):
    padded = (f"{cell:>{max(len(title), 7)}}" for cell, title in zip(cells, _COLUMNS, strict=True))
    return "  ".join([f"{seed:>4}", f"{setup:<17}", *padded])


def _parse():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seeds", type=_seeds, default="1-10", help="such as 3, 1-10 or 2,5-7 (default: 1-10)")
    parser.add_argument("--items", type=_positive, default=20_000, help="at least this many per seed (default: 20000)")
    parser.add_argument("--faults", type=_positive, default=20, help="per seed (default: 20)")
    parser.add_argument(
        "--setup", type=_setups, default=SETUPS, help="such as postgres+rabbitmq,sqlite; the seeds take them in turn"
    )
    parser.add_argument("--parallel", type=_positive, default=2, help="seeds at once (default: 2)")
    parser.add_argument(
        "--patience",
        type=_positive,
        default=PATIENCE_SECONDS,
        help=f"seconds without progress after which work is stuck (default: {PATIENCE_SECONDS})",
    )
    return parser.parse_args()


def _seeds(text):
    seeds = []
    for part in text.split(","):
        match = re.fullmatch(r"(\d+)(?:-(\d+))?", part)
        if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise argparse.ArgumentTypeError(f"{part!r} is neither a number nor a rising range such as 1-10")
        seeds += span
    return seeds


def _positive(text):
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def _setups(text):
    setups = text.split(",")
    if unknown := [setup for setup in setups if setup not in EVERY_SETUP]:
        raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(EVERY_SETUP)}")
    return setups


if __name__ == "__main__":
    # Under this name the seeds' processes can import what they are to run.
    from tests.chaos.__main__ import main as importable_main

    sys.exit(importable_main())

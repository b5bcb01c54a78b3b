"""Measure cronfan and its peers on private servers, and compare the medians with the targets.

Exits with 1 if a measurement failed. A missed target is reported, and is not a failure.
"""

import argparse
import json
import math
import sys
from pathlib import Path

from tests.servers import Unavailable

from . import report, runner
from .chart import chart
from .scenarios import SCENARIOS, USUAL
from .servers import Servers
from .systems import SYSTEMS


def main():
    parser = _parser()
    options = parser.parse_args()
    scenarios = [scenario for name, scenario in SCENARIOS.items() if options.all or name in options.only]
    work = list(runner.plan(scenarios, options.systems))
    if not work:
        parser.error("none of these systems takes part in these scenarios")
    options.output.mkdir(parents=True, exist_ok=True)

    results, status = runner.Results(), 0
    with Servers() as servers:
        try:
            runner.run(work, servers, results, options.rounds, options.long_rounds, options.scale)
        except Unavailable as error:
            print(error, file=sys.stderr)
            status = 1
        except KeyboardInterrupt:
            print("Interrupted.", file=sys.stderr)
            status = 130
        finally:
            if results.rounds:
                _write(report.document(results, [system for system, _ in work], servers, options.scale), options.output)
    return status or bool(results.failures)


def _write(document, folder):
    text = report.markdown(document)
    (folder / "results.json").write_text(json.dumps(document, indent=2) + "\n")
    (folder / "results.md").write_text(text, encoding="utf-8")
    if svg := chart(document["medians"]):
        (folder / "throughput.svg").write_text(svg)
    else:
        (folder / "throughput.svg").unlink(missing_ok=True)  # an earlier run's
    print(f"\n{text}")
    print(f"Written to {folder}", file=sys.stderr)


def _parser():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--only", type=_some_of(SCENARIOS), default=USUAL, metavar="A,B", help=f"scenarios ({', '.join(USUAL)})")
    others = ", ".join(name for name in SCENARIOS if name not in USUAL)
    add("--all", action="store_true", help=f"also the other scenarios: {others}")
    add("--systems", type=_some_of(SYSTEMS), metavar="A,B", help=f"systems: {', '.join(SYSTEMS)}")
    add("--rounds", type=_positive(int), default=3, metavar="N", help="rounds of the short scenarios (3)")
    long = ", ".join(name for name, scenario in SCENARIOS.items() if scenario.long)
    add("--long-rounds", type=_positive(int), default=1, metavar="N", help=f"rounds of {long} (1)")
    add("--scale", type=_positive(float), default=1, metavar="X", help="multiplies every item count (1)")
    add("--output", type=Path, default=Path(__file__).with_name("results"), metavar="FOLDER", help="for the results")
    return parser


def _some_of(known):
    def names(text):
        chosen = text.split(",")
        if unknown := [name for name in chosen if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return chosen

    return names


def _positive(kind):
    def number(text):
        if not 0 < kind(text) < math.inf:
            raise argparse.ArgumentTypeError("must be more than 0")
        return kind(text)

    return number


if __name__ == "__main__":
    sys.exit(int(main()))

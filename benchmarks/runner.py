"""Take the systems in turn, round after round, so that a noisy minute does not fall on just one of them."""

import itertools
import statistics
import sys
import time

from .deployment import Deployment
from .formatting import number
from .systems import SYSTEMS
from .tally import Failed


class Results:
    def __init__(self):
        self.rounds = {}  # scenario, then system, to each round's figures
        self.failures = []

    def add(self, scenario, system, figures):
        self.rounds.setdefault(scenario.name, {}).setdefault(system.name, []).append(figures)
        shown = ", ".join(f"{name} {number(value)}" for name, value in figures.items())
        print(f"  {scenario.name}, {system.name}: {shown}", file=sys.stderr)

    def fail(self, scenarios, system, error):
        names = [scenario.name for scenario in scenarios]
        self.failures.append({"scenarios": names, "system": system.name, "error": str(error)})
        print(f"  {', '.join(names)}, {system.name}: FAILED. {error}", file=sys.stderr)

    def medians(self):
        return {
            scenario: {system: _medians(rounds) for system, rounds in systems.items()}
            for scenario, systems in self.rounds.items()
        }


def plan(scenarios, system_names):
    """Pair each system with the scenarios that it takes part in."""
    for system in SYSTEMS.values():
        if system_names is None:
            chosen = [each for each in scenarios if system.name in each.systems]
        elif system.name in system_names:
            chosen = [each for each in scenarios if system.name in each.systems + each.on_request]
        else:
            chosen = []
        if chosen:
            yield system, chosen


def run(work, servers, results, rounds, long_rounds, scale):
    began = time.monotonic()
    for long, count, measure in ((False, rounds, _measure_short), (True, long_rounds, _measure_long)):
        for index in range(count if any(each.long == long for _, chosen in work for each in chosen) else 0):
            title = "Long round" if long else "Round"
            print(f"{title} {index + 1} of {count}, after {time.monotonic() - began:.0f} s", file=sys.stderr)
            for system, chosen in work:
                measure(system, [each for each in chosen if each.long == long], servers, results, scale)


def _measure_short(system, scenarios, servers, results, scale):
    for (threads, app), group in itertools.groupby(scenarios, key=lambda scenario: (scenario.threads, scenario.app)):
        pending = list(group)
        try:
            with Deployment(system, servers, threads, app=app if system.is_cronfan else None) as deployment:
                while pending:
                    results.add(pending[0], system, pending[0].measure(deployment, scale))
                    pending.pop(0)
        except Failed as error:
            results.fail(pending, system, error)


def _measure_long(system, scenarios, servers, results, scale):
    for scenario in scenarios:
        try:
            results.add(scenario, system, scenario.measure(system, servers, scale))
        except Failed as error:
            results.fail([scenario], system, error)


def _medians(rounds):
    names = dict.fromkeys(name for figures in rounds for name in figures)
    return {name: statistics.median(figures[name] for figures in rounds if name in figures) for name in names}

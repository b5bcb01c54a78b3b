"""Judging a chaos run by the handlers' own ledger and table."""

import time
from collections import Counter
from dataclasses import dataclass, field

from tests.chaos.fleet import LEASE_SECONDS

KINDS = ("lost", "duplicated writes", "wrong period", "duplicate runs", "missing periods", "stuck", "resumed late")
RESUME_SECONDS = 3 * LEASE_SECONDS


@dataclass
class Verdict:
    items: int = 0
    faults: int = 0
    problems: dict[str, list[str]] = field(default_factory=dict)
    """For each kind of problem, the names of what has it."""
    longest_pause: float = 0
    """The most seconds from the end of a fault until work had resumed."""

    @property
    def clean(self):
        return not any(self.problems.values())


def written(system):
    return Counter(name for (name,) in system.sql("SELECT name FROM writes"))


def unfinished(system):
    """Items and runs that cronfan has yet to end. Ticks never stop, so they are judged by their writes alone."""
    items = system.sql(
        "SELECT job, id, state FROM cronfan_items WHERE state IN ('queued', 'running') AND job <> 'ticks'"
    )
    runs = system.sql("SELECT job, period, state FROM cronfan_runs WHERE phase = 'open' AND job <> 'ticks'")
    return [" ".join(map(str, row)) for row in items + runs]


def judge(system, workload, ticks, faults, pauses):
    """`pauses` holds each round's name, and the seconds from its end until work had resumed."""
    writes, notes = written(system), {note["name"] for note in system.notes("done")}
    runs = Counter(
        f"{job} {scheduled_at if job == 'ticks' else period}"
        for job, period, scheduled_at in system.sql("SELECT job, period, scheduled_at FROM cronfan_runs")
    )
    # The database's clock is this machine's, so no later tick can be due.
    unasked_writes = writes.keys() - workload.writes - workload.ticks(until=time.time())
    problems = (
        sorted((workload.notes - notes) | (workload.writes - writes.keys())),
        _repeats(writes),
        sorted(unasked_writes | (notes - workload.notes - workload.forgotten_notes)),
        _repeats(runs),
        sorted(ticks - writes.keys()),
        unfinished(system),
        [f"{name} ({seconds:.1f} s)" for name, seconds in pauses if seconds > RESUME_SECONDS],
    )
    items = len(workload.notes) + len(workload.writes) + len(ticks)
    return Verdict(items, faults, dict(zip(KINDS, problems, strict=True)), max(seconds for _, seconds in pauses))


def _repeats(counts):
    return sorted((counts - Counter(counts.keys())).elements())

"""What cronfan must reach. Each target is the ratio of two median figures."""

from dataclasses import dataclass

from .scenarios import POSTGRES, RABBITMQ
from .scenarios.latency import SLOW_ITEMS
from .systems import SYSTEMS


@dataclass(frozen=True)
class Target:
    title: str
    scenario: str
    system: str
    figure: str
    unit: str
    against: tuple[str, str] | float  # a system and its figure, or a constant
    at_least: float | None = None
    at_most: float | None = None
    against_scenario: str | None = None  # if it is not the same

    def judge(self, medians):
        """Return the verdict, or None if either side was not measured."""
        try:
            measured, base = medians[self.scenario][self.system][self.figure], self.against
            if isinstance(base, tuple):
                base = medians[self.against_scenario or self.scenario][base[0]][base[1]]
        except KeyError:
            return None
        bounded_below = self.at_least is not None
        met = None
        if bounded_below:
            met = measured >= self.at_least * base
        elif self.at_most is not None:
            met = measured <= self.at_most * base
        return {
            "title": self.title,
            "system": self.system,
            "unit": self.unit,
            "measured": measured,
            "against": base,
            "ratio": measured / base if base else None,
            "at_least": self.at_least,
            "at_most": self.at_most,
            "met": met,
        }


_PEERS = (
    (RABBITMQ, "celery", 25),
    (RABBITMQ, "dramatiq-confirms", 5),
    (RABBITMQ, "dramatiq", 1.1),
    (POSTGRES, "pgqueuer", 2),
    (POSTGRES, "procrastinate", 25),
)


def _against_peer(title, scenario, system, peer, figure="items/s", unit="items/s", **bound):
    return Target(f"{title}, against {SYSTEMS[peer].title}", scenario, system, figure, unit, (peer, figure), **bound)


def _against_itself(title, scenario, figure, base, unit, **bound):
    for system in (RABBITMQ, POSTGRES):
        yield Target(title, scenario, system, figure, unit, (system, base) if isinstance(base, str) else base, **bound)


TARGETS = (
    *(_against_peer("End to end", "end-to-end", system, peer, at_least=ratio) for system, peer, ratio in _PEERS),
    *(_against_peer("Draining", "drain", system, peer) for system, peer, _ in _PEERS),
    *(
        _against_peer("One invoice to a call", "invoice", RABBITMQ, peer, at_least=ratio)
        for peer, ratio in (("loop", 0.75), ("celery", 2.2), ("dbos", 10))
    ),
    _against_peer("Invoices in batches", "batch", RABBITMQ, "loop", at_least=0.6),
    _against_peer(
        "Batches, to an invoice per task", "batch", RABBITMQ, "celery", at_least=30, against_scenario="invoice"
    ),
    _against_peer("Batches, to as many invoices per task", "batch", RABBITMQ, "celery"),
    _against_peer("Three steps", "steps", RABBITMQ, "dbos", at_least=4),
    *_against_itself("Signal to start, against enqueue", "signal", "signal p50 ms", "enqueue p50 ms", "ms", at_most=2),
    *(
        target
        for unit in ("statements/s", "rows read/s")
        for target in _against_itself(
            "Idle, a million waiting against one", "waiting", f"all {unit}", f"one {unit}", unit, at_most=1.1
        )
    ),
    *_against_itself(
        "Another job's p99 beside batches, against 700 ms", "million-batch", "large p99 ms", 700, "ms", at_most=1
    ),
    *_against_itself("Waiting 200 ms, against the ideal", "wait", "items/s", "ideal items/s", "items/s", at_least=0.8),
    *_against_itself("Sleeping 50 ms, against the ideal", "sleep", "items/s", "ideal items/s", "items/s", at_least=0.9),
    *_against_itself("Slow items side by side", "slow-after-fast", "side by side", SLOW_ITEMS, "items", at_least=1),
    _against_peer("Idle latency, p50", "latency", POSTGRES, "pgqueuer", "p50 ms", "ms", at_most=2),
    _against_peer("Idle latency, p50", "latency", RABBITMQ, "celery", "p50 ms", "ms", at_most=2),
    *_against_itself(
        "Another job's p99, against the large run's length",
        "million",
        "large p99 ms",
        "large run ms",
        "ms",
        at_most=0.01,
    ),
    *_against_itself(
        "Rate, large run against small", "million", "large items/s", "small items/s", "items/s", at_least=0.8
    ),
    *_against_itself(
        "Memory of the process that grew most",
        "million",
        "large most grown MiB",
        "small most grown MiB",
        "MiB",
        at_most=1.2,
    ),
    *_against_itself("An urgent job's p50, against 30 ms", "million", "large urgent p50 ms", 30, "ms", at_most=1),
    *_against_itself("An urgent job's p99, against 112 ms", "million", "large urgent p99 ms", 112, "ms", at_most=1),
    *_against_itself(
        "Batches: time, large run against small", "million-batch", "large seconds", "small seconds", "s", at_most=12
    ),
    *_against_itself(
        "Batches: memory of the process that grew most",
        "million-batch",
        "large most grown MiB",
        "small most grown MiB",
        "MiB",
        at_most=1.2,
    ),
    *_against_itself("The last of many jobs starts, against 5.4 s", "minutely", "last start s", 5.4, "s", at_most=1),
    *_against_itself("status with many jobs, against 1.45 s", "minutely", "status s", 1.45, "s", at_most=1),
    *(
        target
        for view in ("metrics", "status")
        for target in _against_itself(
            f"{view}, large backlog against small", "backlog", f"large {view} ms", f"small {view} ms", "ms", at_most=3
        )
    ),
    *_against_itself("Idle CPU, against 0.7%", "idle", "5 jobs cronfan % of a core", 0.7, "%", at_most=1),
    *_against_itself(
        "Three stages, against a lone job", "pipeline", "pipeline items/s", "lone items/s", "items/s", at_least=0.6
    ),
    *_against_itself("Memory, reading ten times the results", "results", "large MiB", "small MiB", "MiB", at_most=1.2),
    *_against_itself(
        "Many groups, against none", "groups", "many groups items/s", "ungrouped items/s", "items/s", at_least=0.5
    ),
    *_against_itself(
        "A claim, many groups against ten", "groups", "many groups claim ms", "ten groups claim ms", "ms", at_most=2
    ),
    *_against_itself(
        "A small group's wait, against a second", "groups", "small group longest ms", 1000, "ms", at_most=1
    ),
    *_against_itself("The last schedule's item, against a minute", "schedules", "last item s", 60, "s", at_most=1),
    *_against_itself(
        "Idle schedules, all against ten",
        "schedules",
        "all schedules statements/s",
        "10 schedules statements/s",
        "statements/s",
        at_most=1.05,
    ),
    *(
        Target(
            f"{action}, long history against short",
            "history",
            POSTGRES,
            f"long {action} ms",
            "ms",
            (POSTGRES, f"short {action} ms"),
            at_most=2,
        )
        for action in ("status", "runs", "claim")
    ),
    *_against_itself(
        "500 idle jobs against 5", "idle", "500 jobs statements/s", "5 jobs statements/s", "statements/s", at_most=2
    ),
)


def verdicts(medians):
    return [verdict for target in TARGETS if (verdict := target.judge(medians))]

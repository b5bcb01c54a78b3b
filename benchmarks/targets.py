"""What cronfan must reach. Each target is the ratio of two median figures."""

from dataclasses import dataclass

from .scenarios import POSTGRES, RABBITMQ
from .scenarios.latency import SLOW_ITEMS
from .systems import PREVIOUS, SYSTEMS


@dataclass(frozen=True)
class Target:
    title: str
    scenario: str
    system: str
    figure: str
    unit: str
    against: tuple[str, str] | int  # a system and its figure, or a constant
    at_least: float | None = None
    at_most: float | None = None

    def judge(self, medians):
        """Return the verdict, or None if either side was not measured."""
        systems = medians.get(self.scenario, {})
        try:
            measured = systems[self.system][self.figure]
            base = self.against if isinstance(self.against, int) else systems[self.against[0]][self.against[1]]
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
    (RABBITMQ, "celery", 7),
    (RABBITMQ, "dramatiq-confirms", 5),
    (RABBITMQ, "dramatiq", 1.1),
    (POSTGRES, "pgqueuer", 1.1),
    (POSTGRES, "procrastinate", 25),
)


def _against_peer(title, scenario, system, peer, figure="items/s", unit="items/s", **bound):
    return Target(f"{title}, against {SYSTEMS[peer].title}", scenario, system, figure, unit, (peer, figure), **bound)


def _against_itself(title, scenario, figure, base, unit, **bound):
    for system in (RABBITMQ, POSTGRES):
        yield Target(title, scenario, system, figure, unit, base if isinstance(base, int) else (system, base), **bound)


TARGETS = (
    *(_against_peer("End to end", "end-to-end", system, peer, at_least=ratio) for system, peer, ratio in _PEERS),
    *(_against_peer("Draining", "drain", system, peer) for system, peer, _ in _PEERS),
    *(_against_peer("Inserting a row", "insert", system, "celery", at_least=1.2) for system in (RABBITMQ, POSTGRES)),
    *(
        Target(
            f"{title}, against the previous release", scenario, system, "items/s", "items/s", (old.name, "items/s"), 0.9
        )
        for title, scenario in [("End to end", "end-to-end"), ("Draining", "drain"), ("Inserting a row", "insert")]
        for system, old in PREVIOUS.items()
    ),
    *_against_itself("Sleeping 50 ms, against the ideal", "sleep", "items/s", "ideal items/s", "items/s", at_least=0.9),
    *_against_itself("Slow items side by side", "slow-after-fast", "side by side", SLOW_ITEMS, "items", at_least=1),
    _against_peer("Idle latency, p50", "latency", POSTGRES, "pgqueuer", "p50 ms", "ms", at_most=2),
    _against_peer("Idle latency, p50", "latency", RABBITMQ, "celery", "p50 ms", "ms", at_most=5),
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

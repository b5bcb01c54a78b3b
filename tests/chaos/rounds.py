"""Which faults a seed draws."""

import random

from tests.chaos import faults
from tests.chaos.operators import OPERATORS
from tests.servers import has_namespaces


def kinds_for(setup):
    database, _, broker = setup.partition("+")
    kinds = [*faults.ON_PROCESSES, *OPERATORS]
    if database != "sqlite":
        kinds += [*faults.ON_DATABASE_CONNECTIONS, *faults.DATABASE_DOWN]
        kinds += faults.DROPPED_PACKETS if has_namespaces() else ()
    if database == "postgres":
        kinds += [*faults.FAILOVERS, *faults.READ_ONLY]
    if broker:
        kinds += [*faults.ON_BROKER_CONNECTIONS, *faults.BROKER_DOWN]
    return kinds


def draw_rounds(seed, count, setup):
    """`count` faults, in rounds of one or two that strike together. No kind comes again before all have come."""
    luck, kinds, deck = random.Random(seed), kinds_for(setup), []
    while len(deck) < count:
        deck += luck.sample(kinds, len(kinds))
    deck, rounds = deck[:count], []
    while deck:
        size = luck.choice((1, 2, 2)) if _can_strike_together(*deck[:2]) else 1
        rounds.append(deck[:size])
        del deck[:size]
    return rounds


def _can_strike_together(*names):
    return len(set(names)) == 2 and not all(name in faults.ON_DATABASE_SERVER for name in names)

"""Claiming the first item of each of many jobs in one statement, on a database that has `single_statements`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from cronfan.store.db.transaction import Tx
from cronfan.store.items.claims import Claimed


class Wanted(NamedTuple):
    """A job with no limit and no `batch`. The other fields are those of a `claims.Request`."""

    job: str
    scope: str
    wiring: int


class FirstItems(NamedTuple):
    items: dict[str, list[Claimed]]
    not_reached: list[str]
    """The jobs that came after the limit."""
    have_more: list[str]
    """Those that need a claim of their own: they have further items, or a hold or a deploy has kept the first."""


def claim(tx: Tx, wanted: Sequence[Wanted], worker_id: int, token: int, limit: int) -> FirstItems:
    """Take the oldest due outbox row of each job, in their order, up to the limit."""
    listed = [each._asdict() | {"place": place} for place, each in enumerate(wanted)]
    rows = tx.dialect.claim_first_items(tx, listed, {"worker_id": worker_id, "token": token, "limit": limit})
    items = defaultdict(list)
    for *item, job, _, _ in rows:
        if job is not None:
            items[job].append(Claimed._make(item))
    reached, with_more = rows[0][-2:]
    not_reached = [each.job for each in wanted[reached + 1 :]]
    return FirstItems(dict(items), not_reached, [wanted[place].job for place in with_more])

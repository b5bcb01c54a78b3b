"""Giving outbox rows back to queued items whose messages are gone."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from cronfan.errors import BrokerError
from cronfan.model.item_states import Lane
from cronfan.store.cluster.leases import Term
from cronfan.store.db.transaction import Tx
from cronfan.store.items import outbox
from cronfan_scheduler.delivery.message_sizes import MOST_ITEMS

log = logging.getLogger("cronfan.scheduler")

_MOST_AT_ONCE = 100_000
_LONGEST_WAIT_LEASES = 16
_CHEAP_TO_READ = 100
# Only the relay parts a queued item from its row. If anything else ever does, that is mended after this long.
_REST_LEASES = 240


@dataclass
class _Watch:
    next_look: datetime
    busy_look: datetime
    """The last look at the queue while it had messages."""
    overtaken: set[int] = field(default_factory=set)
    at_the_back: dict[int, datetime] = field(default_factory=dict)
    """When overtaken items were queued again. Whatever was due by then may rightly be ahead of them."""
    most_ready: int = 0
    """The most messages that the queue has reported since `missing` was read."""
    missing: set[int] = field(default_factory=set)
    restored: set[int] = field(default_factory=set)
    wait_leases: int = 1


class Reconciler:
    """An item counts as lost if it is unclaimed and without a row at two looks, each time with its queue empty, or
    each time overtaken by items that were published after it."""

    def __init__(self, term: Term, ready_messages: Callable[[str], int]) -> None:
        self._term, self._ready_messages = term, ready_messages
        self._watches: dict[str, _Watch] = {}

    def reconcile(self) -> int:
        """Returns how many items will be published again."""
        with self._term.database.read() as tx:
            now, jobs = tx.now, _jobs_to_look_at(self._term, tx)
        self._watches = {job: self._watches.get(job) or _Watch(now, now) for job in jobs}
        restored, refusal = 0, None
        for job, watch in self._watches.items():
            try:
                restored += self._look(job, watch, now)
            except BrokerError as error:
                refusal = error
        if refusal is not None:
            raise refusal
        return restored

    def _look(self, job: str, watch: _Watch, now: datetime) -> int:
        ready = self._ready_messages(job)
        watch.most_ready = max(watch.most_ready, ready)
        if ready:
            return self._look_for_overtaken(job, watch, now)
        if now < watch.next_look:
            return 0
        missing = _without_rows(self._term, job)
        # A quorum queue that is slow to answer reports a depth of 0. So it is asked twice, and items whose
        # messages could all have been in it between two looks are not lost.
        if missing and self._ready_messages(job):
            return 0
        lost = missing & watch.missing
        if len(lost) <= watch.most_ready * MOST_ITEMS:
            lost = set()
        if lost:
            # The broker does not tell which messages a throttled worker holds, and those come up again and again.
            watch.wait_leases = min(watch.wait_leases * 2, _LONGEST_WAIT_LEASES) if lost & watch.restored else 1
            watch.restored = lost
        elif not missing & watch.restored:
            watch.wait_leases = 1
        watch.missing, watch.most_ready = missing - lost, 0
        watch.next_look = now + timedelta(seconds=self._term.database.settings.lease_seconds * watch.wait_leases)
        return _restore(self._term, job, lost)

    def _look_for_overtaken(self, job: str, watch: _Watch, now: datetime) -> int:
        if now < watch.busy_look + timedelta(seconds=self._term.database.settings.lease_seconds):
            return 0
        with self._term.database.read() as tx:
            reached, overtaken = outbox.overtaken(tx, job, watch.busy_look, _MOST_AT_ONCE)
        watch.busy_look = now
        if reached is None:
            return 0
        watch.at_the_back = {item_id: at for item_id, at in watch.at_the_back.items() if at >= reached}
        overtaken.difference_update(watch.at_the_back)
        lost = overtaken & watch.overtaken
        watch.overtaken = overtaken - lost
        watch.at_the_back |= dict.fromkeys(lost, now)
        return _restore(self._term, job, lost)


def reconcile_without_broker(term: Term) -> int:
    """After the broker's URL was unset, nobody reads the messages that were published, or wants dead letters."""
    with term.database.read() as tx:
        jobs, with_dead_rows = _jobs_to_look_at(term, tx), outbox.jobs_with_due_rows(tx, Lane.DEAD)
    restored = 0
    for job in jobs:
        missing: set[int] | None = None
        while missing is None or len(missing) == _MOST_AT_ONCE:
            missing = _without_rows(term, job)
            restored += _restore(term, job, missing)
    for job in with_dead_rows:
        with term.write() as tx:
            outbox.discard_lane(tx, job, Lane.DEAD)
    return restored


def _jobs_to_look_at(term: Term, tx: Tx) -> list[str]:
    rest = timedelta(seconds=_REST_LEASES * term.database.settings.lease_seconds)
    resting = [job for job, at in term.reconciled_at.copy().items() if at <= tx.now < at + rest]
    return outbox.jobs_with_queued_items(tx, besides=resting)


def _without_rows(term: Term, job: str) -> set[int]:
    """This reads every queued item. So if many wait and none is missing, the job rests until it is next relayed."""
    may_rest = False
    try:
        with term.database.read() as tx:
            # Noted before the look, so that the relay can strike out what it makes untrue meanwhile.
            term.reconciled_at[job] = tx.now
            missing = outbox.without_rows(tx, job, _MOST_AT_ONCE)
            may_rest = not missing and outbox.has_more_queued_than(tx, job, _CHEAP_TO_READ)
    finally:
        if not may_rest:
            term.reconciled_at.pop(job, None)
    return missing


def _restore(term: Term, job: str, ids: Collection[int]) -> int:
    ordered, restored = sorted(ids), 0
    for start in range(0, len(ordered), 1000):
        with term.write() as tx:
            restored += outbox.restore(tx, job, ordered[start : start + 1000])
    if restored:
        log.warning("Queued again %d items whose messages are gone", restored, extra={"job": job})
    return restored

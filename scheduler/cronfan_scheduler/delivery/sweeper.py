"""Keeping the dead-letter queue at one copy of each dead item."""

import time
from collections import defaultdict
from collections.abc import Sequence

from cronfan.broker import dead_letters, messages
from cronfan.model.item_states import ItemState, Lane
from cronfan.store.cluster.leases import Term
from cronfan.store.items import outbox
from cronfan.store.items import query as items
from cronfan.store.items.outbox import OutboxRow
from cronfan.store.jobs import definitions as jobs
from cronfan.store.reports import backlog
from cronfan_scheduler.delivery.broker_access import BrokerAccess
from cronfan_scheduler.watchdog import waiting

# Going through the queue hides its messages from the UI, so it gets at most this share of the time.
_DUTY_CYCLE = 0.2


class Sweeper:
    def __init__(self, term: Term, broker: BrokerAccess) -> None:
        self._term, self._broker = term, broker
        self._foreign: int | None = None
        """How many messages in the queue are not copies of items. They are left for a person to look at."""
        self._suspicious = False
        self._rest_until = 0.0

    def sweep(self) -> None:
        """Go through the queue if its depth has disagreed with the database twice; once may be a letter on its way."""
        queues = self._broker.queues
        with waiting():
            depth = queues.declare(queues.dead)
        with self._term.database.survey() as tx:
            dead = backlog.dead_count(tx)
        was_suspicious, self._suspicious = self._suspicious, depth != dead + (self._foreign or 0)
        if self._foreign is None or (was_suspicious and self._suspicious and time.monotonic() >= self._rest_until):
            began = time.monotonic()
            self._go_through(depth)
            self._rest_until = began + (time.monotonic() - began) / _DUTY_CYCLE
            self._suspicious = False

    def _go_through(self, depth: int) -> None:
        """Drop the copies of items that are no longer dead, and have the missing ones published again."""
        with self._term.database.survey() as tx:
            deaths = items.deaths(tx, [job.name for job in jobs.everything(tx)])
            on_their_way = outbox.jobs_with_due_rows(tx, Lane.DEAD)
        kept: set[int] = set()
        seen = foreign = 0

        def unwanted(bodies: Sequence[bytes]) -> list[bool]:
            nonlocal seen, foreign
            reported = [messages.death_of(body) for body in bodies]
            seen += len(bodies)
            foreign += reported.count(None)
            # Read after the letters, each of which was published after its item died.
            with self._term.database.read() as tx:
                stored = items.load(tx, [death[0] for death in reported if death])
            current = {
                (item.id, messages.death_text(item.finished_at)) for item in stored if item.state is ItemState.DEAD
            }
            verdicts = []
            for death in reported:
                verdicts.append(death is not None and (death not in current or death[0] in kept))
                if death is not None and death in current:
                    kept.add(death[0])
            return verdicts

        with waiting():
            complete = dead_letters.sift(self._broker.queues, unwanted)
        # A slow queue reports a depth of 0, and `sift` then takes it for empty.
        if not complete or seen < depth:
            return
        self._foreign = foreign
        missing = defaultdict(list)
        for item_id, (job, died_at) in deaths.items():
            if item_id not in kept and job not in on_their_way:
                missing[job].append(OutboxRow(item_id, died_at, Lane.DEAD))
        for job, rows in missing.items():
            with self._term.write() as tx:
                outbox.add(tx, job, rows)

"""Moving due outbox rows into RabbitMQ."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cronfan.broker import messages
from cronfan.broker.publisher import Publisher
from cronfan.broker.queues import Queues
from cronfan.errors import BrokerError
from cronfan.model.item_states import ItemState, Lane
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store import items, jobs, outbox
from cronfan.store.db.listener import listen
from cronfan.store.db.transaction import Tx
from cronfan.store.leader import Term
from cronfan_scheduler.delivery.broker_access import BrokerAccess
from cronfan_scheduler.watchdog import waiting

log = logging.getLogger("cronfan.scheduler")

# Rows per job and pass. Other jobs wait for one such batch at most.
BATCH = 1000
_BATCH_JOB_ROWS = 5000
_DEAD_BATCH = 100
_FULL_WINDOW_SECONDS = 0.1
_REFUSED_SECONDS = 2
_RETRY_SECONDS = 0.5


class _Message(NamedTuple):
    rows: Sequence[Any]
    """As `outbox.due` gave them."""
    queue: str
    body: bytes | None
    """None if the item has moved on, so that the row is just deleted."""


class Relay:
    """`takes` says which jobs are its own, if there is another relay for the rest."""

    def __init__(self, term: Term, stop: threading.Event, takes: Callable[[str], bool] = lambda _: True) -> None:
        self._term, self._stop, self._takes = term, stop, takes
        self._settings = term.database.settings
        self._broker = BrokerAccess(self._settings, "relay")
        self._publisher: Publisher | None = None
        self._error_log = ThrottledLog(log)
        self._depth: dict[str, int] = {}
        """For each declared queue, the most that it can hold now: its last known depth plus what was sent since."""
        self._held_until: dict[str, float] = {}

    def run(self) -> None:
        wake = threading.Event()
        listen(self._term.database, lambda job: wake.set() if self._takes(job) else None, self._stop)
        while not self._stop.is_set():
            wake.clear()
            try:
                relayed = self.relay()
            except Exception as error:
                if not self._stop.is_set():
                    self._error_log.report("relay items", error)
                with waiting():
                    self._stop.wait(_RETRY_SECONDS)
                continue
            if relayed < BATCH // 10:
                with waiting():
                    wake.wait(min(self._settings.poll_seconds, _FULL_WINDOW_SECONDS if self._held_until else 60))
        self.close()

    def close(self) -> None:
        self._broker.disconnect()

    def relay(self) -> int:
        """Publish one batch per job, and delete the rows that the broker confirmed. Returns how many those were."""
        queues = self._broker.queues
        if self._publisher is None or not self._publisher.usable:
            with waiting():
                self._publisher, self._depth = Publisher(queues.link), {}
            self._room(queues, queues.dead)
        due = self._due_messages(queues)
        live = [(each.rows, each.queue, each.body) for each in due if each.body is not None]
        with waiting():
            confirmed = self._publisher.publish([(queue, body) for _, queue, body in live], self._stop) if live else []
        finished = [row for each in due if each.body is None for row in each.rows]
        finished += [row for index in confirmed for row in live[index][0]]
        if finished:
            with self._term.write() as tx:
                outbox.delete_unchanged(tx, finished)
        for queue in {live[index][1] for index in set(range(len(live))).difference(confirmed)}:
            # The queue may be gone, or without a quorum. It is declared again after a pause; other jobs go on.
            self._depth.pop(queue, None)
            self._hold(queue, BrokerError("the broker did not confirm every message"))
        return len(finished)

    def _due_messages(self, queues: Queues) -> list[_Message]:
        now, rows = time.monotonic(), []
        self._held_until = {queue: until for queue, until in self._held_until.items() if until > now}
        with self._term.database.read() as tx:
            for job, stored, has_work, has_dead in outbox.jobs_to_relay(tx):
                if not self._takes(job):
                    continue
                queue, batch = queues.of_job(job), jobs.read_or_default(stored).batch
                if has_work and (room := self._room(queues, queue)):
                    new = (
                        _batch_messages(tx, job, queue, room, batch) if batch else _work_messages(tx, job, queue, room)
                    )
                    self._depth[queue] += len(new)
                    rows += new
                if has_dead and self._room(queues, queues.dead):
                    rows += _dead_letters(tx, queues.dead, outbox.due(tx, job, Lane.DEAD, _DEAD_BATCH))
        return rows

    def _room(self, queues: Queues, queue: str) -> int:
        """How many more messages the queue's window takes. The broker is asked only when it may be full."""
        if queue in self._held_until:
            return 0
        window = self._settings.broker_window
        if queue not in self._depth or window - self._depth[queue] < min(window, BATCH):
            try:
                with waiting():
                    depth = queues.declare(queue)
            except BrokerError as error:
                if queues.link.closed.is_set():
                    raise
                self._hold(queue, error)
                return 0
            self._depth[queue] = 0 if queue == queues.dead else depth
        room = max(0, window - self._depth[queue])
        if room < min(window, BATCH):
            self._held_until[queue] = time.monotonic() + _FULL_WINDOW_SECONDS
        return room

    def _hold(self, queue: str, error: BrokerError) -> None:
        if not self._stop.is_set():
            self._error_log.report(f"publish to {queue}", error)
        self._held_until[queue] = time.monotonic() + _REFUSED_SECONDS


def _work_messages(tx: Tx, job: str, queue: str, room: int) -> list[_Message]:
    due = outbox.due(tx, job, Lane.WORK, min(room, BATCH), addressed=True)
    return [
        _Message((row,), queue, None if row[3] is None else messages.work_message(row[1], job, row[4], row[3]))
        for row in due
    ]


def _batch_messages(tx: Tx, job: str, queue: str, room: int, size: int) -> list[_Message]:
    """Whether the items still wait is left to the claim."""
    due = outbox.due(tx, job, Lane.WORK, min(room * size, _BATCH_JOB_ROWS))
    parts = (due[start : start + size] for start in range(0, len(due), size))
    return [_Message(part, queue, messages.batch_message([row[1] for row in part], job)) for part in parts]


def _dead_letters(tx: Tx, queue: str, due: Sequence[Any]) -> list[_Message]:
    ids = [row.item_id for row in due]
    tracebacks = items.last_tracebacks(tx, ids)
    dead = [item for item in items.load(tx, ids) if item.state is ItemState.DEAD]
    bodies = {item.id: messages.dead_letter(item, tracebacks.get(item.id)) for item in dead}
    # An item with two rows gets one letter.
    return [_Message((row,), queue, bodies.pop(row.item_id, None)) for row in due]

"""Moving due outbox rows into RabbitMQ."""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cronfan.broker import messages
from cronfan.broker.publisher import Publisher
from cronfan.broker.queues import Queues
from cronfan.errors import BrokerError
from cronfan.model.definition import Definition
from cronfan.model.item_states import ItemState, Lane
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store.cluster.leases import Term
from cronfan.store.db.listener import listen
from cronfan.store.db.transaction import Tx
from cronfan.store.items import outbox
from cronfan.store.items import query as items
from cronfan.store.jobs import definitions as jobs
from cronfan_scheduler.delivery.broker_access import BrokerAccess
from cronfan_scheduler.delivery.message_sizes import MessageSizes
from cronfan_scheduler.watchdog import waiting

log = logging.getLogger("cronfan.scheduler")

# Items per job and pass. Other jobs wait for one such batch at most.
BATCH = 1000
# The same where a message names many items.
_MANY_ITEMS = 5000
# Fewer are a trickle, whose items each get a readable message.
_BACKLOG_ITEMS = 100
# Even a small backlog is spread over several workers.
_FEWEST_MESSAGES = 10
_DEAD_BATCH = 100
_FULL_WINDOW_SECONDS = 0.1
_REFUSED_SECONDS = 2
_RETRY_SECONDS = 0.5


class _Message(NamedTuple):
    item_ids: Sequence[int]
    queue: str
    body: bytes


class _Due(NamedTuple):
    rows: Sequence[Any]
    """As `outbox.due` gave them."""
    messages: Sequence[_Message]
    """There is none for an item that has moved on."""


class Relay:
    """`takes` says which jobs are its own, if there is another relay for the rest."""

    def __init__(self, term: Term, stop: threading.Event, takes: Callable[[str], bool] = lambda _: True) -> None:
        self._term, self._stop, self._takes = term, stop, takes
        self._settings = term.database.settings
        self._broker = BrokerAccess(self._settings, "relay")
        self._publisher: Publisher | None = None
        self._error_log = ThrottledLog(log)
        self._depth: dict[str, int] = {}
        """For each declared queue, the most calls that it can hold: its last known depth plus those sent since."""
        self._held_until: dict[str, float] = {}
        self._sizes = MessageSizes()
        self._relaying: list[str] = []
        """The jobs of the present pass."""
        self.wake = threading.Event()

    def is_disconnected(self) -> bool:
        return self._publisher is None or not self._publisher.usable

    def run(self, sleep: Callable[[], None]) -> None:
        """`sleep` returns once there may be rows, and at once when `wake` is set."""
        wake = self.wake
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
            if relayed >= BATCH // 10:
                continue
            if self._held_until:
                with waiting():
                    wake.wait(min(self._settings.poll_seconds, _FULL_WINDOW_SECONDS))
            else:
                sleep()
        self.close()

    def close(self) -> None:
        self._broker.disconnect()

    def relay(self) -> int:
        """Publish one batch per job, and delete the rows that the broker confirmed. Returns their number of items."""
        queues = self._broker.queues
        if self._publisher is None or not self._publisher.usable:
            with waiting():
                self._publisher, self._depth = Publisher(queues.link), {}
            self._room(queues, queues.dead)
        due = self._due_messages(queues)
        live = [message for each in due for message in each.messages]
        with waiting():
            confirmed = self._publisher.publish([(queue, body) for _, queue, body in live], self._stop) if live else []
        refused = [live[index] for index in set(range(len(live))).difference(confirmed)]
        finished = [row for each in due for row in each.rows]
        if unsent := {item_id for message in refused for item_id in message.item_ids}:
            finished = [row for row in finished if unsent.isdisjoint(outbox.item_ids([row]))]
        if finished:
            self._delete(finished)
        for queue in {message.queue for message in refused}:
            # The queue may be gone, or without a quorum. It is declared again after a pause; other jobs go on.
            self._depth.pop(queue, None)
            self._hold(queue, BrokerError("the broker did not confirm every message"))
        return outbox.count_items(finished)

    def _delete(self, rows: Sequence[Any]) -> None:
        try:
            with self._term.write() as tx:
                outbox.delete_unchanged(tx, rows)
        finally:
            # Also after an error, since the commit may have gone unheard.
            for job in self._relaying:
                self._term.reconciled_at.pop(job, None)

    def _due_messages(self, queues: Queues) -> list[_Due]:
        now, due, self._relaying = time.monotonic(), [], []
        self._held_until = {queue: until for queue, until in self._held_until.items() if until > now}
        with self._term.database.read() as tx:
            for job, stored, has_work, has_dead in outbox.jobs_to_relay(tx):
                if not self._takes(job):
                    continue
                if has_work:
                    self._relaying.append(job)
                    due.append(self._work_messages(tx, queues, job, jobs.read_or_default(stored)))
                if has_dead and self._room(queues, queues.dead):
                    due.append(_dead_letters(tx, queues.dead, outbox.due(tx, job, Lane.DEAD, _DEAD_BATCH)))
        return due

    def _work_messages(self, tx: Tx, queues: Queues, job: str, definition: Definition) -> _Due:
        queue, batch = queues.of_job(job), definition.batch
        if not (room := self._room(queues, queue, self._sizes.last(job))):
            return _Due((), ())
        room *= batch or 1
        rows, size = outbox.due(tx, job, Lane.WORK, min(room, _BACKLOG_ITEMS)), batch or 1
        if outbox.count_items(rows) >= _BACKLOG_ITEMS:
            size = size if batch or definition.limited else self._sizes.look_up(tx, job)
            rows = outbox.due(tx, job, Lane.WORK, min(room, _MANY_ITEMS if size > 1 else BATCH))
        ids = outbox.item_ids(rows)
        self._depth[queue] += math.ceil(len(ids) / (batch or 1))
        if not batch and size == 1:
            return _Due(rows, _one_to_each(tx, job, queue, ids))
        return _Due(rows, _many_to_each(job, queue, ids, batch or min(size, len(ids) // _FEWEST_MESSAGES + 1)))

    def _room(self, queues: Queues, queue: str, per_message: int = 1) -> int:
        """How many more calls the queue's window takes. The broker is asked only when it may be full."""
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
            self._depth[queue] = 0 if queue == queues.dead else depth * per_message
        room = max(0, window - self._depth[queue])
        if room < min(window, BATCH):
            self._held_until[queue] = time.monotonic() + _FULL_WINDOW_SECONDS
        return room

    def _hold(self, queue: str, error: BrokerError) -> None:
        if not self._stop.is_set():
            self._error_log.report(f"publish to {queue}", error)
        self._held_until[queue] = time.monotonic() + _REFUSED_SECONDS


def _one_to_each(tx: Tx, job: str, queue: str, ids: Sequence[int]) -> list[_Message]:
    waits = outbox.addresses(tx, ids)
    return [_Message((each,), queue, messages.work_message(each, job, *waits[each])) for each in ids if each in waits]


def _many_to_each(job: str, queue: str, ids: Sequence[int], size: int) -> list[_Message]:
    """Whether the items still wait is left to the claim."""
    parts = (ids[start : start + size] for start in range(0, len(ids), size))
    return [_Message(part, queue, messages.batch_message(part, job)) for part in parts]


def _dead_letters(tx: Tx, queue: str, rows: Sequence[Any]) -> _Due:
    # An item with two rows gets one letter.
    ids = list(dict.fromkeys(outbox.item_ids(rows)))
    tracebacks = items.last_tracebacks(tx, ids)
    dead = {item.id: item for item in items.load(tx, ids) if item.state is ItemState.DEAD}
    letters = {each: messages.dead_letter(dead[each], tracebacks.get(each)) for each in ids if each in dead}
    return _Due(rows, [_Message((each,), queue, letter) for each, letter in letters.items()])

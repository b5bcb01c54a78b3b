"""Sending the stored messages. Any process may: it claims one, sends it outside a transaction, and removes it."""

import logging
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial

from cronfan.alerts.services import Service, title
from cronfan.alerts.telling import REPORTS
from cronfan.model.text import error_text
from cronfan.runtime.reconnect import ThrottledLog, keep_trying
from cronfan.store.db.database import Database
from cronfan.store.reports import alerts
from cronfan.store.reports.alerts import Message

log = logging.getLogger("cronfan.alerts")

# Longer than Apprise's time-outs. After it, a message whose sender has died is sent by another.
_CLAIM = timedelta(seconds=60)
_LONGEST_PAUSE_LEASES = 4
_GIVE_UP_AFTER = timedelta(days=7)


class Sender:
    """Each service gets its messages in order, from a thread of its own, so one that hangs delays no other."""

    def __init__(self, database: Database, services: Sequence[Service], stop: threading.Event) -> None:
        self._database, self._stop = database, stop
        self._services = {service.name: service for service in services}
        self._threads: dict[str, threading.Thread] = {}
        self._error_log = ThrottledLog(log)

    def start_sending(self) -> None:
        """Never waits for a service."""
        if not self._services:
            return
        with self._database.read() as tx:
            firsts, now = alerts.first_messages(tx), tx.now
        if any(message.created_at < now - _GIVE_UP_AFTER for message in firsts):
            dropped = self._database.transact(lambda tx: alerts.remove_older(tx, now - _GIVE_UP_AFTER))
            log.error("Gave up %d alerts that could not be sent for a week", dropped)
        for name in {message.service for message in firsts if message.due_at <= now} & self._services.keys():
            if name not in self._threads or not self._threads[name].is_alive():
                run = partial(self._send_all, self._services[name])
                self._threads[name] = threading.Thread(target=run, name=f"cronfan: alert {name}", daemon=True)
                self._threads[name].start()

    def wait(self, seconds: float) -> None:
        """For each message that is on its way. One that has arrived but is not removed would be sent again."""
        for thread in list(self._threads.values()):
            thread.join(seconds)

    def _send_all(self, service: Service) -> None:
        try:
            while not self._stop.is_set() and (message := self._claim(service)) and self._send(service, message):
                pass
        except Exception as error:
            self._error_log.report(f"send alerts to {service.name}", error)

    def _claim(self, service: Service) -> Message | None:
        with self._database.write() as tx:
            first = next((each for each in alerts.first_messages(tx) if each.service == service.name), None)
            return first if first and alerts.claim(tx, first, tx.now + _CLAIM) else None

    def _send(self, service: Service, message: Message) -> bool:
        report = REPORTS.validate_json(message.report)
        try:
            failure = service.send(message.incident, report)
        except Exception as error:
            failure = error_text(error)
        if failure is None:
            self._record(lambda: self._database.transact(lambda tx: alerts.remove(tx, message)))
            log.info("Sent to %s: %s", service.name, title(report))
            return True
        leases = min(message.failures, _LONGEST_PAUSE_LEASES)
        pause, why = timedelta(seconds=leases * self._database.settings.lease_seconds), failure
        log.warning("An alert did not reach %s, and will be sent again. %s", service.name, why)
        self._record(lambda: self._database.transact(lambda tx: alerts.postpone(tx, message, tx.now + pause, why)))
        return False

    def _record(self, write: Callable[[], None]) -> None:
        keep_trying(write, "record an alert", self._error_log, self._stop)
